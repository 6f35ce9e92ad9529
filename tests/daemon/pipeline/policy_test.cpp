#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

#include "barswap/state/rig_state.h"
#include "daemon/launch/choose_rig.h"
#include "daemon/launch/session.h"
#include "daemon/pipeline/finish_predictor.h"
#include "daemon/pipeline/flow.h"
#include "daemon/pipeline/standby_policy.h"
#include "daemon/rig/roster.h"

namespace diemux {
namespace {

using namespace std::chrono_literals;
using barswap::ModuleLayout;
using barswap::RigKind;
using launch::choose_rig;
using pipeline::FinishPredictor;
using protocol::Duration;
using rig::Backend;
using testing::HasSubstr;
using testing::ThrowsMessage;

auto says(const char* words) {
  return ThrowsMessage<std::exception>(HasSubstr(words));
}

TEST(Roster, BacksOffThenSetsADieAside) {
  using State = rig::Roster::State;
  const rig::Failure crash{3, protocol::Loss::kCrashed, "crashed"};
  rig::Roster roster;
  protocol::Time now;
  const Duration first = roster.note(crash, now);
  EXPECT_GT(roster.note(crash, now += 1min), first);
  EXPECT_EQ(roster.note(crash, now += rig::Roster::kProbation + 1s), first);
  roster.note(crash, now);
  EXPECT_EQ(roster[3].state, State::kUsable);
  roster.note(crash, now);
  EXPECT_EQ(roster[3].state, State::kSetAside);

  roster.note({4, protocol::Loss::kUnusable, "hung"}, now);
  EXPECT_EQ(roster[4].cause, "hung");
  roster.set(5, State::kDisabled);
  roster.note({5, protocol::Loss::kUnusable, "hung"}, now);
  EXPECT_EQ(roster[5].state, State::kDisabled);
}

TEST(Flow, AStepIsReadyOnlyOnceTheStageBeforeHasFinishedIt) {
  pipeline::Flow flow(2);
  flow.submit();
  flow.submit();
  EXPECT_EQ(flow.ready(0), 2U);
  flow.queue(0);
  EXPECT_EQ(flow.ready(1), 0U);
  flow.finish(0);
  EXPECT_EQ(flow.queue(1), 1U);
  EXPECT_FALSE(flow.has_result());
  flow.finish(1);
  ASSERT_TRUE(flow.has_result());
  EXPECT_EQ(flow.take(), 1U);
  EXPECT_EQ(flow.in_flight(), 1U);
}

TEST(Flow, AnIdleDieThatFeedsStarvedOnesIsTheMostUrgent) {
  pipeline::Flow flow(4);
  flow.submit();
  flow.submit();
  flow.queue(0);
  const std::uint32_t busy = flow.urgency(0);
  flow.finish(0);
  EXPECT_GT(flow.urgency(1), flow.urgency(0));
  EXPECT_GT(flow.urgency(0), busy);
}

TEST(StandbyPolicy, GivesFewerStepsAfterEachLapseAndForgivesInTime) {
  const kernels::StepForm row{.kind = kernels::RowKind::kDecode, .row_count = 1};
  pipeline::StandbyPolicy policy;
  const auto steps_after = [&](int rows) {
    for (int i = 0; i < rows; ++i) policy.note(row);
    return policy.steps_to_add(0);
  };
  EXPECT_EQ(steps_after(1), 0U);
  EXPECT_EQ(steps_after(70), 32U);
  for (const std::uint32_t expected : {16U, 8U, 4U, 0U, 0U}) {
    policy.note_lapse();
    EXPECT_EQ(steps_after(50), expected);
  }
  EXPECT_EQ(steps_after(30'000), 32U);
}

TEST(StandbyPolicy, CountsStepsThatTakeTheSameKernels) {
  using kernels::RowKind;
  pipeline::StandbyPolicy policy;
  for (int i = 0; i < 20; ++i) policy.note({RowKind::kDecode, 3U + i % 2});
  EXPECT_EQ(policy.usual_form().row_count, 4U);
  EXPECT_EQ(policy.steps_to_add(0), 10U);
  policy.note({RowKind::kDecode, 2});
  EXPECT_EQ(policy.steps_to_add(0), 0U);
  for (int i = 0; i < 20; ++i) policy.note({RowKind::kPrefill, 4});
  EXPECT_EQ(policy.steps_to_add(0), 0U);
}

struct Looks {
  int count = 0;
  Duration late{0};
};

Looks look_until_done(Duration actual, Duration expected) {
  Looks looks;
  Duration elapsed{0};
  for (; elapsed < actual; ++looks.count)
    elapsed += FinishPredictor::sleep_after(elapsed, expected);
  looks.late = elapsed - actual;
  return looks;
}

TEST(FinishPredictor, SeesAFinishSoonAndWithFewLooks) {
  for (const Duration expected : {Duration(2ms), Duration(40ms)}) {
    for (int permille = 990; permille <= 1010; ++permille) {
      const Looks looks = look_until_done(expected * permille / 1000, expected);
      EXPECT_LE(looks.count, 12);
      EXPECT_LE(looks.late, expected / 100);
    }
  }
  const Looks unknown = look_until_done(1s, 0s);
  EXPECT_LE(unknown.count, 100);
  EXPECT_LE(unknown.late, 100ms);
}

barswap::Survey k80s(ModuleLayout layout) {
  const bool swappable = layout == ModuleLayout::kSwap || layout == ModuleLayout::kOlder;
  barswap::Survey survey{.layout = layout};
  for (std::uint32_t die = 0; die < 4; ++die) {
    survey.dies.push_back({die, "0000:0" + std::string(1, char('a' + die)) + ":00.0", die / 2,
                           layout == ModuleLayout::kShrink, swappable});
  }
  return survey;
}

class ChooseRig : public testing::Test {
 protected:
  ChooseRig() { setenv("DIEMUX_STATE_DIR", mkdtemp(state_.data()), 1); }
  ~ChooseRig() override { std::filesystem::remove_all(state_); }

 private:
  std::string state_ = "/tmp/diemux-state-XXXXXX";
};

TEST_F(ChooseRig, TakesTheCpuOnlyWhereThereIsNoGpuOrItIsAskedFor) {
  const rig::RigInfo none = choose_rig({}, {});
  EXPECT_EQ(none.kind, RigKind::kSim);
  EXPECT_EQ(none.backend, rig::Backend::kCpu);
  // The driver is asked, and this machine may have one.
  try {
    EXPECT_EQ(choose_rig({.backend = "cuda"}, {}).backend, rig::Backend::kCuda);
  } catch (const kernels::DieError& error) {
    EXPECT_THAT(error.what(), testing::ContainsRegex("driver|cuInit"));
  }
  EXPECT_THAT([] { choose_rig({}, k80s(ModuleLayout::kNotLoaded)); }, says("rig up"));
  EXPECT_EQ(choose_rig({.backend = "cpu"}, k80s(ModuleLayout::kNotLoaded)).kind, RigKind::kSim);
  EXPECT_EQ(choose_rig({}, k80s(ModuleLayout::kShrink)).kind, RigKind::kMapped);
  EXPECT_EQ(choose_rig({}, k80s(ModuleLayout::kSwap)).kind, RigKind::kSwap);
  EXPECT_EQ(choose_rig({}, k80s(ModuleLayout::kSwap)).backend, rig::Backend::kCuda);
}

TEST_F(ChooseRig, NeverStartsTheDriverOnSwappedDiesWithoutTheSlot) {
  const barswap::Survey survey = k80s(ModuleLayout::kSwap);
  EXPECT_THAT([&] { choose_rig({.rig = "mapped"}, survey); }, says("--rig swap"));
  EXPECT_THAT(choose_rig({.rig = "sim", .backend = "cuda"}, survey).refusal,
              HasSubstr("--rig swap"));
}

TEST_F(ChooseRig, KeepsOverlapOffUntilSwapTestHasPassedIt) {
  const barswap::Survey survey = k80s(ModuleLayout::kSwap);
  EXPECT_FALSE(choose_rig({}, survey).overlap);
  barswap::RigState().save_overlap_verdict(barswap::rig_fingerprint(survey), false);
  EXPECT_THAT([&] { choose_rig({.overlap = "on"}, survey); }, says("swap-test"));
  barswap::RigState().save_overlap_verdict(barswap::rig_fingerprint(survey), true);
  EXPECT_TRUE(choose_rig({}, survey).overlap);
  EXPECT_FALSE(choose_rig({.overlap = "off"}, survey).overlap);
}

TEST_F(ChooseRig, KeepsStandbyOffOnRealGpusUntilSwapTestHasPassedIt) {
  for (const ModuleLayout layout : {ModuleLayout::kSwap, ModuleLayout::kShrink}) {
    const barswap::Survey survey = k80s(layout);
    barswap::RigState().save_overlap_verdict(barswap::rig_fingerprint(survey), true);
    EXPECT_FALSE(choose_rig({}, survey).standby);
    EXPECT_THAT([&] { choose_rig({.standby = "on"}, survey); }, says("swap-test"));
    barswap::RigState().save_standby_verdict(barswap::rig_fingerprint(survey), true);
    EXPECT_TRUE(choose_rig({}, survey).standby);
    EXPECT_FALSE(choose_rig({.standby = "off"}, survey).standby);
    EXPECT_FALSE(choose_rig({.overlap = "off"}, survey).standby);
    EXPECT_THAT([&] { choose_rig({.overlap = "off", .standby = "on"}, survey); }, says("overlap"));
  }
}

TEST_F(ChooseRig, OffersOneDieOnTheOlderModule) {
  const rig::RigInfo rig = choose_rig({}, k80s(ModuleLayout::kOlder));
  EXPECT_EQ(launch::plan_request(rig, {}).dies.size(), 1U);
  EXPECT_THAT([&] { launch::plan_request(rig, {.dies = 2}); }, says("older one"));
}

TEST_F(ChooseRig, FindsDiesByNumberOrAddress) {
  const rig::RigInfo rig = choose_rig({}, k80s(ModuleLayout::kSwap));
  const split::PlanRequest request =
      launch::plan_request(rig, {.die_ids = {"3,0000:0A:00.0", "0b:00.0"}});
  std::vector<std::uint32_t> ids;
  for (const split::Candidate& die : request.dies) ids.push_back(die.id);
  EXPECT_THAT(ids, testing::ElementsAre(3, 0, 1));
  EXPECT_EQ(request.die_count, 3U);
  for (const char* list : {"4", "0,0", "0,", "", "-1"}) {
    EXPECT_THROW(launch::plan_request(rig, {.die_ids = {list}}), launch::OptionError) << list;
  }
  const std::array busy{2U};
  EXPECT_EQ(launch::plan_request(rig, {}, busy).dies.size(), 3U);
  EXPECT_THAT([&] { launch::plan_request(rig, {.die_ids = {"2"}}, busy); }, says("another model"));
}

}  // namespace
}  // namespace diemux
