#include "daemon/owner/arbiter.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "daemon/protocol/slot_policy.h"
#include "tests/daemon/owner/world.h"

namespace diemux::owner {
namespace {

using namespace std::chrono_literals;
using protocol::VisitRequest;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::uint32_t kDies = 4;

TEST(Arbiter, ServesTheMostUrgentFirstAndSwapsOnlyWhenItMust) {
  World world(kDies);
  world.ask(0, 1);
  world.ask(1, 3);
  world.ask(2, 2);
  world.run_visits();
  world.ask(3);
  world.ask(0);
  world.run_visits();
  EXPECT_THAT(world.granted, ElementsAre(1, 2, 0, 0, 3));
  EXPECT_EQ(world.bulletin->swaps, 4U);
}

TEST(Arbiter, StarvesNobody) {
  World world(kDies);
  world.ask(3, 0);
  const Time asked = world.time;
  for (std::uint32_t turn = 0; world.visiting != 3U && turn < 1000; ++turn) {
    if (world.visiting) world.release();
    world.ask(turn % 2, protocol::kMaxUrgency);
    world.arbiter.advance();
  }
  EXPECT_GT(world.time - asked, protocol::kSlotPatience);
  EXPECT_LE(world.time - asked, protocol::kSlotPatience + 2ms);
}

TEST(Arbiter, SpendsNoVisitOnCallsThatAnEarlierOneFound) {
  World world(kDies);
  world.ask(0);
  world.arbiter.advance();
  world.ask(0);
  world.release();
  world.run_visits();
  EXPECT_THAT(world.granted, ElementsAre(0));
}

TEST(Arbiter, SwapsAheadOnlyWhenNobodyWaits) {
  World world(kDies);
  world.ask(0);
  world.arbiter.request({VisitRequest::Kind::kExpect, 1});
  world.run_visits();
  EXPECT_EQ(world.holder(), 1U);
  world.ask(1);
  world.run_visits();
  EXPECT_EQ(world.bulletin->swaps, 2U);

  world.arbiter.request({VisitRequest::Kind::kExpect, 2});
  world.ask(3);
  world.run_visits();
  EXPECT_EQ(world.bulletin->dies[2].swaps, 0U);
}

TEST(Arbiter, KillsAWorkerThatOutstaysItsVisit) {
  World world(kDies);
  world.ask(0, 2);
  world.ask(1);
  world.time = world.arbiter.advance();
  world.run_visits();
  EXPECT_THAT(world.lost[0].cause, HasSubstr("hung"));
  EXPECT_EQ(world.lost[0].loss, Loss::kUnusable);
  EXPECT_THAT(world.ended, ElementsAre(0));
  EXPECT_THAT(world.granted, ElementsAre(0, 1));
}

TEST(Arbiter, DoesNotSaveUpPatienceForADieThatAlwaysHasCalls) {
  World world(kDies);
  world.ask(0);
  for (std::uint32_t calls = 1; calls < 100; ++calls) {
    const Time deadline = world.arbiter.advance();
    EXPECT_EQ(deadline, world.time + 1s);
    world.ask(0);
    world.visiting.reset();
    world.arbiter.release(0, calls);
  }
}

TEST(Arbiter, RefusesAReleaseFromAWorkerThatHasNoVisit) {
  World world(kDies);
  world.ask(0);
  world.arbiter.advance();
  EXPECT_FALSE(world.arbiter.release(1, 1));
}

TEST(Arbiter, GivesACrashedWorkerTheSlotForItsCleanUp) {
  World world(kDies);
  world.ask(0, 2);
  world.ask(1);
  world.run_visits();
  world.arbiter.lose(0, "crashed");
  world.run_visits();
  EXPECT_EQ(world.holder(), 0U);
  EXPECT_THAT(world.ended, ElementsAre(0));
}

TEST(Arbiter, LeavesAWorkerAloneIfItsDieCannotGetTheSlot) {
  World world(kDies);
  world.ask(0, 2);
  world.ask(1);
  world.run_visits();
  world.unreachable = {0};
  world.arbiter.retire(0);
  world.arbiter.retire(1);
  world.run_visits();
  EXPECT_THAT(world.abandoned, ElementsAre(0));
  EXPECT_THAT(world.ended, ElementsAre(1));
}

TEST(Arbiter, AGuestNeedsNoSwapAndIsPausedWithItsHost) {
  World world(kDies);
  const std::uint32_t guest = protocol::place_on(1, true);
  world.add(guest);
  for (const std::uint32_t place : {1U, guest}) {
    world.ask(place);
    world.run_visits();
  }
  EXPECT_EQ(world.bulletin->swaps, 1U);
  EXPECT_THAT(world.running, ElementsAre(1, guest));
  world.ask(2);
  world.run_visits();
  EXPECT_THAT(world.running, ElementsAre(2));
}

TEST(Arbiter, AWorkerThatWillNotDiePinsTheSlot) {
  World world(kDies);
  world.unstoppable = world.unkillable = {0};
  world.ask(0, 2);
  world.ask(1);
  world.run_visits();
  EXPECT_EQ(world.holder(), 0U);
  EXPECT_THAT(world.granted, ElementsAre(0));
  EXPECT_THAT(world.lost[1].cause, HasSubstr("die 0 is stuck"));
}

TEST(Arbiter, KeepsTheSlotRuleUnderRandomRequestsAndFaults) {
  for (std::uint32_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    World world(kDies);
    const std::array faults{&world.unreachable, &world.unstoppable, &world.unkillable,
                            &world.unbindable};
    for (int event = 0; event < 200; ++event) {
      const std::uint32_t die = protocol::place_on(random() % kDies, random() % 3 == 0);
      const std::uint32_t draw = random() % 100;
      if (draw < 40) world.ask(die, random() % 4);
      if (draw >= 40 && draw < 75 && world.visiting) world.release();
      if (draw >= 75 && draw < 80) world.arbiter.request({VisitRequest::Kind::kExpect, die});
      if (draw >= 80 && draw < 83) world.time += 2s;
      if (draw == 83) world.arbiter.lose(die, "crashed");
      if (draw == 84) world.arbiter.retire(die);
      if (draw == 85) faults[random() % faults.size()]->insert(die);
      const bool left = std::count(world.abandoned.begin(), world.abandoned.end(), die) > 0;
      if (draw > 85 && !world.arbiter.has_worker(die) && !left &&
          world.arbiter.pinned_reason().empty()) {
        world.add(die);
      }
      world.arbiter.advance();
    }
    for (std::uint32_t place = 0; place < protocol::kMaxPlaces; ++place)
      world.arbiter.retire(place);
    world.time += Arbiter::kLastVisit;
    EXPECT_EQ(world.arbiter.advance(), protocol::kNever);
    for (std::uint32_t place = 0; place < protocol::kMaxPlaces; ++place) {
      EXPECT_FALSE(world.arbiter.has_worker(place));
    }
  }
}

}  // namespace
}  // namespace diemux::owner
