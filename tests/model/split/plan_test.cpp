#include "model/split/plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "kernels/cpu/cpu_die.h"
#include "tests/model/split/k80s.h"

namespace diemux::split {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::uint32_t> ids(const Plan& plan) {
  std::vector<std::uint32_t> found;
  for (const Placement& stage : plan.placements) found.push_back(stage.die.id);
  return found;
}

std::uint64_t total_bytes(const Plan& plan) {
  std::uint64_t bytes = 0;
  for (const Placement& stage : plan.placements) bytes += stage.footprint.total();
  return bytes;
}

std::string refusal(const arch::Model& model, const PlanRequest& request) {
  try {
    make_plan(model, request);
  } catch (const PlanError& error) {
    return error.what();
  }
  return "it fits";
}

TEST(Facts, OfTheTargetModelAreThePublishedOnes) {
  const arch::Facts facts = target().facts();
  EXPECT_EQ(facts.layers, 40U);
  EXPECT_EQ(facts.attention_layers, 10U);
  EXPECT_TRUE(facts.recurrent);
  EXPECT_NEAR(facts.parameters, 34.66e9, 0.01e9);
  EXPECT_NEAR(facts.weight_bytes, 16.75e9, 0.02e9);
  EXPECT_NEAR(facts.per_token.weight_bytes, 1.68e9, 0.01e9);
  EXPECT_NEAR(facts.per_token.flops - 2.0 * facts.width * facts.vocabulary, 4.99e9, 0.01e9);
  EXPECT_EQ(facts.flops_per_earlier_token, 163840U);
  EXPECT_EQ(facts.kv_values_per_token, 10240U);
}

TEST(Plan, TheTargetModelTakesOneCardAndCountsItsPools) {
  PlanRequest request = k80s(16);
  request.context = 32768;
  request.snapshots = 2;
  const Plan plan = make_plan(target(), request);
  ASSERT_THAT(ids(plan), ElementsAre(0, 1));
  const kernels::Footprint& first = plan.placements[0].footprint;
  const kernels::Footprint& second = plan.placements[1].footprint;
  EXPECT_EQ(first.kv_bytes + second.kv_bytes, 32768ULL * 20480);
  EXPECT_EQ(first.state_bytes + second.state_bytes, 3ULL * 65863680);
  EXPECT_THAT(plan.placements[0].layers.count, AllOf(testing::Gt(20), testing::Lt(26)))
      << "the head is a quarter of what a token reads, but no part of a prompt's work";
}

TEST(Plan, PrefersAWholeCardUnlessOnlyOtherDiesFit) {
  const arch::Model model = target();
  PlanRequest request = k80s(6);
  request.dies.erase(request.dies.begin());
  request.dies[0].free_bytes += 100 * kMib;
  EXPECT_THAT(ids(make_plan(model, request)), ElementsAre(2, 3));
  request.dies[1].free_bytes = request.dies[3].free_bytes = 1000 * kMib;
  EXPECT_THAT(ids(make_plan(model, request)), ElementsAre(1, 3));
}

TEST(Plan, EqualLayersAreSharedEvenly) {
  PlanRequest request = k80s(16);
  request.die_count = 16;
  for (const Placement& stage : make_plan(sparse("llama3-70b", "Q4_0"), request).placements) {
    EXPECT_THAT(stage.layers.count, AllOf(testing::Ge(4), testing::Le(6)));
  }
}

TEST(Plan, TheDefaultContextIsTheLongestThatFits) {
  const arch::Model model = sparse("qwen35-27b", "Q4_K_M");
  PlanRequest request = k80s(16);
  const Plan plan = make_plan(model, request);
  EXPECT_EQ(plan.placements.size(), 2U);
  EXPECT_LT(plan.capacity.context, model.facts().trained_context);

  request.context = plan.capacity.context;
  EXPECT_EQ(make_plan(model, request).placements.size(), 2U);
  request.context = plan.capacity.context + 1;
  EXPECT_EQ(make_plan(model, request).placements.size(), 3U);
  EXPECT_EQ(make_plan(sparse("llama2-7b", "Q4_0"), k80s(2)).capacity.context, 4096U);
}

TEST(Plan, WishesShrinkBeforeItTakesAnotherDie) {
  const arch::Model model = target();
  PlanRequest request = k80s(2);
  request.context = 8192;
  request.sequences = 8;
  request.snapshots = 16;
  const Plan roomy = make_plan(model, request);
  EXPECT_EQ(roomy.capacity.states, 24U);
  EXPECT_EQ(roomy.capacity.kv_pages, 8U * 32);

  request.dies = k80s(3).dies;
  for (Candidate& die : request.dies) die.free_bytes = 8900 * kMib;
  const Plan tight = make_plan(model, request);
  EXPECT_EQ(tight.placements.size(), 2U);
  EXPECT_LT(tight.capacity.states, 24U);
  EXPECT_EQ(tight.capacity.states, tight.sequences + tight.snapshots);
  EXPECT_EQ(tight.capacity.context, 8192U);
}

TEST(Plan, ARefusalHasTheNumbersAndARemedyThatWorks) {
  const arch::Model model = sparse("llama2-7b", "Q8_0");
  PlanRequest request = k80s(1);
  request.context = 131072;
  const std::string text = refusal(model, request);
  ASSERT_THAT(text, AllOf(HasSubstr("KV 65536"), HasSubstr("11185 MiB free"), HasSubstr("--ctx ")));
  request.context = std::stoul(text.substr(text.find("--ctx ") + 6));
  EXPECT_EQ(refusal(model, request), "it fits");
  *request.context += 256;
  EXPECT_NE(refusal(model, request), "it fits");

  request.die_count = 2;
  EXPECT_THAT(refusal(model, request), HasSubstr("2 dies are wanted, but only 1"));
  request = k80s(5);
  request.die_count = 5;
  EXPECT_THAT(refusal(sparse("tiny-llama", "Q8_0"), request), HasSubstr("at most --dies 4"));
}

TEST(Plan, DiesThatShareAMemoryLeaveSomeOfIt) {
  const arch::Model model = target();
  PlanRequest request = k80s(16);
  request.reserve_bytes = 0;
  request.shared_bytes = 8000 * kMib;
  EXPECT_THAT(refusal(model, request), HasSubstr("8000 MiB free in the memory they draw on"));
  request.shared_bytes = 20000 * kMib;
  const Plan plan = make_plan(model, request);
  EXPECT_GT(plan.capacity.context, 4096U);
  EXPECT_LT(total_bytes(plan), 18500 * kMib);
}

TEST(Plan, OnRandomRigsEveryPlanIsWholeExactAndWithinItsDies) {
  const arch::Model model = target();
  std::mt19937 random(1);
  int planned = 0;
  for (int round = 0; round < 30; ++round) {
    PlanRequest request = k80s(1 + random() % 16);
    for (Candidate& die : request.dies) die.free_bytes = (200 + random() % 6000) * kMib;
    if (random() % 2 == 0) request.context = 1 + random() % 200000;
    request.sequences = 1 + random() % 8;
    request.snapshots = random() % 16;
    if (refusal(model, request) != "it fits") continue;
    ++planned;
    const Plan plan = make_plan(model, request);
    std::uint32_t next = 0;
    for (std::uint32_t index = 0; index < plan.placements.size(); ++index) {
      const Placement& stage = plan.placements[index];
      const kernels::Program program = stage_of(model, plan, index).program;
      kernels::validate(program);
      EXPECT_EQ(kernels::cpu::footprint(program).total(), stage.footprint.total());
      EXPECT_LE(stage.footprint.total() + request.reserve_bytes, stage.die.free_bytes);
      EXPECT_EQ(stage.layers.first, next);
      next += stage.layers.count;
    }
    EXPECT_EQ(next, 40U);
    EXPECT_EQ(plan.capacity.context, request.context.value_or(plan.capacity.context));
    EXPECT_GE(plan.capacity.kv_pages * kernels::kPageTokens, plan.capacity.context);
  }
  EXPECT_THAT(planned, AllOf(testing::Gt(8), testing::Lt(30)));
}

}  // namespace
}  // namespace diemux::split
