#include "kernels/cpu/sample.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <vector>

namespace diemux::kernels::cpu {
namespace {

using Kept = std::set<std::uint32_t>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr std::uint32_t kDraws = 4000;

std::vector<float> logs_of(std::vector<float> probabilities) {
  for (float& value : probabilities) value = std::log(value) + 3;
  return probabilities;
}

const std::vector<float> kLogits = logs_of({0.1F, 0.4F, 0.2F, 0.2F, 0.07F, 0.03F});

Prediction predict(const SampleInput& input) {
  std::vector<float> scratch(2 * input.logits.size());
  return sample(input, scratch.data());
}

std::map<std::uint32_t, double> frequencies(const Sampling& sampling) {
  std::map<std::uint32_t, double> found;
  for (std::uint32_t position = 0; position < kDraws; ++position) {
    found[predict({kLogits, sampling, position}).chosen.token] += 1.0 / kDraws;
  }
  return found;
}

Kept kept(const Sampling& sampling) {
  Kept tokens;
  for (const auto& entry : frequencies(sampling)) tokens.insert(entry.first);
  return tokens;
}

TEST(Sample, FollowsTheSoftmaxAtItsTemperature) {
  for (const float temperature : {0.5F, 1.0F, 2.0F}) {
    double total = 0;
    for (const float logit : kLogits) total += std::exp(logit / temperature);
    auto found = frequencies({.seed = 9, .temperature = temperature});
    for (std::uint32_t token = 0; token < kLogits.size(); ++token) {
      EXPECT_NEAR(found[token], std::exp(kLogits[token] / temperature) / total, 0.025);
    }
  }
}

TEST(Sample, FiltersKeepWhatTheyPromise) {
  EXPECT_EQ(kept({}), Kept({1}));
  EXPECT_EQ(kept({.temperature = 1, .top_k = 1}), Kept({1}));
  EXPECT_EQ(kept({.temperature = 1, .top_k = 2}), Kept({1, 2, 3})) << "a tie stays together";
  EXPECT_EQ(kept({.temperature = 1, .top_k = 99}).size(), 6U);
  EXPECT_EQ(kept({.temperature = 1, .top_p = 0}), Kept({1}));
  EXPECT_EQ(kept({.temperature = 1, .top_p = 0.41F}), Kept({1, 2, 3}));
  EXPECT_EQ(kept({.temperature = 1, .top_p = 0.85F}), Kept({0, 1, 2, 3}));
  EXPECT_EQ(kept({.temperature = 1, .top_p = 0.85F, .top_k = 4}), Kept({1, 2, 3}));
  EXPECT_EQ(kept({.temperature = 1, .min_p = 0.2F}), Kept({0, 1, 2, 3}));
  EXPECT_EQ(kept({.temperature = 1, .top_p = 0.45F, .min_p = 0.4F}), Kept({1, 2, 3}));
}

TEST(Sample, AdjustsThenMasksAndReportsRawLogprobs) {
  const std::vector<Adjustment> adjustments{{.token = 1, .penalty = 4}, {.token = 5, .bias = 9}};
  const std::uint32_t mask = 0b011111;
  const Sampling sampling{.wants_logprob = 1, .top_logprobs = 3};
  EXPECT_EQ(predict({kLogits, sampling, 0, adjustments}).chosen.token, 5U);

  const Prediction found = predict({kLogits, sampling, 0, adjustments, &mask});
  EXPECT_EQ(found.chosen.token, 2U) << "the lower token wins a tie";
  EXPECT_NEAR(found.chosen.logprob, std::log(0.2), 1e-6);
  EXPECT_NEAR(found.top[0].logprob, std::log(0.4), 1e-6);
  EXPECT_EQ(std::vector({found.top[0].token, found.top[1].token, found.top[2].token}),
            std::vector({1U, 2U, 3U}));
  EXPECT_EQ(found.top[3].logprob, 0);
}

TEST(Sample, APenaltyLowersANegativeLogitToo) {
  const std::vector<float> logits{-1, -1.5F};
  const Adjustment penalty{.token = 0, .penalty = 2};
  EXPECT_EQ(predict({logits, {}, 0, {&penalty, 1}}).chosen.token, 1U);
}

TEST(Sample, ReportsWhatCannotBeDrawnFrom) {
  const std::uint32_t nothing = 0;
  EXPECT_EQ(predict({.logits = kLogits, .mask = &nothing}).status, PredictionStatus::kNoToken);
  for (const float bad : {std::nanf(""), kInfinity, -kInfinity}) {
    const std::vector<float> logits{1, bad};
    EXPECT_EQ(predict({logits}).status, PredictionStatus::kNotFinite);
  }
}

}  // namespace
}  // namespace diemux::kernels::cpu
