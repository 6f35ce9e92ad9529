#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "daemon/engine/job.h"
#include "kernels/ops/sampling.h"

namespace diemux::engine {

inline constexpr std::uint32_t kMaxBiases = 1024;
// Penalties look this many tokens back, so that they and the biases always fit one step.
inline constexpr std::uint32_t kPenaltyWindow = kernels::kMaxAdjustments - kMaxBiases;

// Keeps a request's penalties and biases as the list that the sampler takes.
class Adjustments {
 public:
  Adjustments(const Penalties& penalties, std::span<const LogitBias> biases,
              std::span<const Token> prompt);

  // `tokens` is the prompt and the reply, which has just grown by one. Allocates nothing.
  void advance(std::span<const Token> tokens);
  // Undoes the advance() that was given the same `tokens`.
  void retreat(std::span<const Token> tokens);

  std::span<const kernels::Adjustment> list() const { return list_; }

 private:
  struct Tally {
    float bias = 0;
    int in_window = 0;
    int in_reply = 0;  // Of those in the window.
  };

  bool has_penalties() const;
  std::size_t entry_for(Token token);
  void count(std::span<const Token> tokens, std::size_t position, int change);

  Penalties penalties_;
  std::size_t prompt_tokens_;
  std::vector<kernels::Adjustment> list_;
  std::vector<Tally> tallies_;  // One for each entry of list_.
};

}  // namespace diemux::engine
