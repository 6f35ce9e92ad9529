#include "daemon/owner/arbiter.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <random>
#include <set>

#include "barswap/slot/slot.h"
#include "daemon/protocol/slot_policy.h"

namespace diemux::owner {
namespace {

using namespace std::chrono_literals;
using protocol::VisitRequest;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::uint32_t kDies = 4;

// A slot and its workers, which fail the test whenever the slot rule is broken.
class World final : public barswap::Slot, public Workers {
 public:
  // Faults, by die.
  std::set<std::uint32_t> unreachable, unstoppable, unkillable, unbindable;

  Time time;
  std::set<std::uint32_t> running, touched;
  std::optional<std::uint32_t> visiting;
  std::vector<std::uint32_t> granted, ended, abandoned;
  std::map<std::uint32_t, std::string> lost;
  std::unique_ptr<protocol::Bulletin> bulletin = std::make_unique<protocol::Bulletin>();
  Arbiter arbiter{*this, *this, *bulletin};

  World() : Slot(kDies) {
    for (std::uint32_t die = 0; die < kDies; ++die) add(die);
  }

  void add(std::uint32_t die) {
    running.insert(die);
    calls_[die] = 0;
    arbiter.add(die);
  }
  void ask(std::uint32_t die, std::uint32_t urgency = 1) {
    arbiter.request({VisitRequest::Kind::kVisit, die, ++calls_[die], urgency, 1000});
  }
  void release() {
    const std::uint32_t die = std::exchange(visiting, std::nullopt).value();
    EXPECT_TRUE(arbiter.release(die, calls_[die]));
  }
  void run_visits() {
    for (arbiter.advance(); visiting; arbiter.advance()) release();
  }

  bool exclusive() const override { return true; }
  Time now() const override { return time; }

  bool pause(std::uint32_t die) override {
    EXPECT_NE(visiting, die) << "paused in the middle of a visit";
    if (unstoppable.contains(die) && touched.contains(die)) return false;
    running.erase(die);
    return true;
  }
  void grant(std::uint32_t die) override {
    EXPECT_EQ(holder(), die);
    EXPECT_EQ(bulletin->holder, die);
    EXPECT_FALSE(visiting);
    if (unbindable.contains(die)) throw std::runtime_error("cannot bind");
    running.insert(die);
    touched.insert(die);
    granted.push_back(die);
    visiting = die;
  }
  bool end(std::uint32_t die, bool) override {
    EXPECT_TRUE(!touched.contains(die) || holder() == die) << "ended out of the slot";
    if (visiting == die) visiting.reset();
    if (unkillable.contains(die) && touched.contains(die)) return false;
    running.erase(die);
    touched.erase(die);
    ended.push_back(die);
    return true;
  }
  void abandon(std::uint32_t die) override { abandoned.push_back(die); }
  void report_lost(std::uint32_t die, const std::string& cause) override { lost[die] = cause; }

 private:
  void move(std::optional<std::uint32_t>, std::optional<std::uint32_t> to) override {
    EXPECT_THAT(running, testing::IsEmpty()) << "the slot moved under a running worker";
    EXPECT_EQ(bulletin->holder, protocol::kNobody);
    time += 1ms;
    if (to && unreachable.contains(*to)) throw barswap::SlotError("no window");
  }

  std::map<std::uint32_t, std::uint32_t> calls_;
};

TEST(Arbiter, ServesTheMostUrgentFirstAndSwapsOnlyWhenItMust) {
  World world;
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
  World world;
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
  World world;
  world.ask(0);
  world.arbiter.advance();
  world.ask(0);
  world.release();
  world.run_visits();
  EXPECT_THAT(world.granted, ElementsAre(0));
}

TEST(Arbiter, SwapsAheadOnlyWhenNobodyWaits) {
  World world;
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
  World world;
  world.ask(0, 2);
  world.ask(1);
  world.time = world.arbiter.advance();
  world.run_visits();
  EXPECT_THAT(world.lost[0], HasSubstr("hung"));
  EXPECT_THAT(world.ended, ElementsAre(0));
  EXPECT_THAT(world.granted, ElementsAre(0, 1));
}

TEST(Arbiter, DoesNotSaveUpPatienceForADieThatAlwaysHasCalls) {
  World world;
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
  World world;
  world.ask(0);
  world.arbiter.advance();
  EXPECT_FALSE(world.arbiter.release(1, 1));
}

TEST(Arbiter, GivesACrashedWorkerTheSlotForItsCleanUp) {
  World world;
  world.ask(0, 2);
  world.ask(1);
  world.run_visits();
  world.arbiter.lose(0, "crashed");
  world.run_visits();
  EXPECT_EQ(world.holder(), 0U);
  EXPECT_THAT(world.ended, ElementsAre(0));
}

TEST(Arbiter, LeavesAWorkerAloneIfItsDieCannotGetTheSlot) {
  World world;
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

TEST(Arbiter, AWorkerThatWillNotDiePinsTheSlot) {
  World world;
  world.unstoppable = world.unkillable = {0};
  world.ask(0, 2);
  world.ask(1);
  world.run_visits();
  EXPECT_EQ(world.holder(), 0U);
  EXPECT_THAT(world.granted, ElementsAre(0));
  EXPECT_THAT(world.lost[1], HasSubstr("die 0 is stuck"));
}

TEST(Arbiter, KeepsTheSlotRuleUnderRandomRequestsAndFaults) {
  for (std::uint32_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    World world;
    const std::array faults{&world.unreachable, &world.unstoppable, &world.unkillable,
                            &world.unbindable};
    for (int event = 0; event < 200; ++event) {
      const std::uint32_t die = random() % kDies;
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
    for (std::uint32_t die = 0; die < kDies; ++die) world.arbiter.retire(die);
    world.time += Arbiter::kLastVisit;
    EXPECT_EQ(world.arbiter.advance(), protocol::kNever);
    for (std::uint32_t die = 0; die < kDies; ++die) EXPECT_FALSE(world.arbiter.has_worker(die));
  }
}

}  // namespace
}  // namespace diemux::owner
