#pragma once

// How a token is drawn from a row of logits. Every step is independent of the order in which the
// tokens are visited, so a GPU needs no sort and gives the same token on every run.
//
//  1. Logprobs, and the logits that a caller asks for, are those before any of the steps below.
//  2. Adjustments apply, then the mask.
//  3. At temperature 0, the highest logit wins. The lower token wins every tie.
//  4. Otherwise, with score = (logit - highest logit) / temperature, a token stays if
//     - its score is at least kLowestScore and exp(score) at least min_p;
//     - fewer than top_k tokens have a higher logit;
//     - the tokens with a higher logit hold less than top_p of the mass that top_k keeps, where
//       a token's mass is the integer exp(score) * kMassScale. min_p does not change that mass.
//  5. Of those, the highest score - log(-log(uniform_draw())) wins.

#include <cstdint>

#include "kernels/ops/portable.h"

namespace diemux::kernels {

inline constexpr std::uint32_t kMaxTopLogprobs = 20;
inline constexpr std::uint32_t kMaxAdjustments = 4096;
inline constexpr float kLowestScore = -22.0F;
inline constexpr float kMassScale = 4294967296.0F;

struct Sampling {
  std::uint64_t seed = 0;
  float temperature = 0;
  float top_p = 1;
  float min_p = 0;
  std::uint32_t top_k = 0;  // 0 keeps every token.
  std::uint8_t wants_logprob = 0;
  std::uint8_t top_logprobs = 0;  // Needs wants_logprob.
  std::uint8_t wants_logits = 0;  // Needs a ring with room for them.
};

// logit = (logit > 0 ? logit / penalty : logit * penalty) + bias. A token appears once in a list.
struct Adjustment {
  std::uint32_t token = 0;
  float penalty = 1;
  float bias = 0;
};

struct TokenLogprob {
  std::uint32_t token;
  float logprob;
};

enum class PredictionStatus : std::uint32_t {
  kOk,
  kNotFinite,  // A logit was NaN or infinite.
  kNoToken,    // The mask allowed none.
};

// What was not asked for, or not reached, is zero.
struct Prediction {
  PredictionStatus status;
  TokenLogprob chosen;
  TokenLogprob top[kMaxTopLogprobs];  // Most likely first.
};

// A number strictly between 0 and 1. `position` is that of the row that gave the logits.
DIEMUX_PORTABLE float uniform_draw(std::uint64_t seed, std::uint32_t position,
                                   std::uint32_t token) {
  // The SplitMix64 finaliser, once for the seed and once for the counter.
  std::uint64_t bits = seed + 0x9E3779B97F4A7C15ULL;
  for (int round = 0; round < 2; ++round) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
    bits ^= bits >> 31;
    if (round == 0) bits += (std::uint64_t{position} << 32 | token) * 0x9E3779B97F4A7C15ULL;
  }
  return (static_cast<float>(static_cast<std::uint32_t>(bits >> 41)) + 0.5F) * 0x1p-23F;
}

}  // namespace diemux::kernels
