#include "kernels/cpu/sample.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

namespace diemux::kernels::cpu {
namespace {

constexpr float kForbidden = -std::numeric_limits<float>::infinity();

void adjust(const SampleInput& input, std::span<float> logits) {
  std::copy(input.logits.begin(), input.logits.end(), logits.begin());
  for (const Adjustment adjustment : input.adjustments) {
    if (adjustment.token >= logits.size()) continue;  // No checksum covers this list.
    float& logit = logits[adjustment.token];
    logit = (logit > 0 ? logit / adjustment.penalty : logit * adjustment.penalty) + adjustment.bias;
    if (std::isnan(logit)) logit = kForbidden;
  }
  for (std::size_t token = 0; input.mask != nullptr && token < logits.size(); ++token) {
    if ((input.mask[token / 32] >> token % 32 & 1) == 0) logits[token] = kForbidden;
  }
}

struct Scorer {
  float highest;
  float temperature;

  // The first case keeps an infinite bias from giving NaN.
  float score(float logit) const { return logit == highest ? 0 : (logit - highest) / temperature; }
  std::uint64_t mass(float logit) const {
    return static_cast<std::uint64_t>(std::exp(score(logit)) * kMassScale);
  }
};

// The lowest logit that top_k and top_p keep. The highest always stays.
float lowest_kept(std::span<const float> logits, const Sampling& sampling, const Scorer& scorer,
                  float* scratch) {
  if (sampling.top_k == 0 && sampling.top_p >= 1) return kForbidden;
  float* end = std::copy_if(logits.begin(), logits.end(), scratch,
                            [&](float logit) { return scorer.score(logit) >= kLowestScore; });
  const std::span<float> ranked(scratch, end);
  std::sort(ranked.begin(), ranked.end(), std::greater<>());

  float lowest = ranked.back();
  if (sampling.top_k != 0 && sampling.top_k < ranked.size()) lowest = ranked[sampling.top_k - 1];
  std::uint64_t total = 0;
  for (const float logit : ranked) total += logit >= lowest ? scorer.mass(logit) : 0;

  std::uint64_t mass = 0;
  for (const float logit : ranked) {
    mass += scorer.mass(logit);
    const bool enough = static_cast<double>(mass) >= double{sampling.top_p} * total;
    if (enough || logit == lowest) return logit;
  }
  return lowest;
}

std::uint32_t draw(std::span<const float> logits, const SampleInput& input, std::uint32_t greedy,
                   float* scratch) {
  const Sampling& sampling = input.sampling;
  const Scorer scorer{logits[greedy], sampling.temperature};
  const float lowest = lowest_kept(logits, sampling, scorer, scratch);
  std::uint32_t winner = greedy;
  float best = kForbidden;
  for (std::uint32_t token = 0; token < logits.size(); ++token) {
    const float score = scorer.score(logits[token]);
    const bool stays =
        logits[token] >= lowest && score >= kLowestScore && std::exp(score) >= sampling.min_p;
    if (!stays) continue;
    const float noisy =
        score - std::log(-std::log(uniform_draw(sampling.seed, input.position, token)));
    if (noisy > best) {
      best = noisy;
      winner = token;
    }
  }
  return winner;
}

void add_logprobs(const SampleInput& input, Prediction& prediction) {
  const std::span<const float> logits = input.logits;
  const float highest = *std::max_element(logits.begin(), logits.end());
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - highest);
  const auto log_sum = static_cast<float>(std::log(sum));
  const auto logprob = [&](std::uint32_t token) { return logits[token] - highest - log_sum; };
  prediction.chosen.logprob = logprob(prediction.chosen.token);

  const auto ahead = [&](std::uint32_t a, std::uint32_t b) {
    return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
  };
  const std::size_t count = std::min<std::size_t>(input.sampling.top_logprobs, logits.size());
  for (std::size_t rank = 0; rank < count; ++rank) {
    std::uint32_t best = logits.size();
    for (std::uint32_t token = 0; token < logits.size(); ++token) {
      const bool unlisted = rank == 0 || ahead(prediction.top[rank - 1].token, token);
      if (unlisted && (best == logits.size() || ahead(token, best))) best = token;
    }
    prediction.top[rank] = {best, logprob(best)};
  }
}

}  // namespace

Prediction sample(const SampleInput& input, float* scratch) {
  if (!std::all_of(input.logits.begin(), input.logits.end(),
                   [](float logit) { return std::isfinite(logit); })) {
    return {.status = PredictionStatus::kNotFinite};
  }
  const std::span<float> adjusted(scratch, input.logits.size());
  adjust(input, adjusted);
  std::uint32_t token = std::max_element(adjusted.begin(), adjusted.end()) - adjusted.begin();
  if (adjusted[token] == kForbidden) return {.status = PredictionStatus::kNoToken};
  if (input.sampling.temperature > 0) {
    token = draw(adjusted, input, token, scratch + adjusted.size());
  }
  Prediction prediction{.status = PredictionStatus::kOk, .chosen = {token, 0}};
  if (input.sampling.wants_logprob != 0) add_logprobs(input, prediction);
  return prediction;
}

}  // namespace diemux::kernels::cpu
