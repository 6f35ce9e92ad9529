// Two models share a swapped rig while, at any moment of load, service or shutdown:
//   a worker crashes or hangs; a die cannot be reached, or bound; a worker cannot be paused, or
//   killed; a hand-off is damaged; a result is NaN; the server is killed; a die is disabled.
// World checks the slot rule, and SimulatedModel every request's end.
//
// DIEMUX_SEEDS=FIRST-LAST runs other seeds, or replays one.

#include <cstdlib>
#include <iostream>
#include <sstream>

#include "tests/daemon/simulation/simulated_model.h"

namespace diemux::simulation {
namespace {

using namespace std::chrono_literals;
using State = SimulatedModel::State;

constexpr std::uint32_t kDies = 6;
constexpr int kMaxSettlingTicks = 20'000;

class Simulation {
 public:
  Simulation(std::uint32_t seed, Tally& tally) : random_(seed), tally_(tally) {}

  // Returns the order of the visits.
  std::vector<std::uint32_t> run() {
    for (std::uint32_t ticks = random_() % 600; ticks > 0; --ticks) {
      if (one_in(fault_spacing_)) inject_fault();
      if (one_in(12)) any_model().submit();
      if (one_in(100)) any_model().cancel();
      tick();
    }
    if (one_in(2)) {
      EXPECT_TRUE(settle([](const SimulatedModel& model) { return model.is_idle(); }, false))
          << "a request is stuck";
    }
    for (SimulatedModel& model : models_) model.stop();
    EXPECT_TRUE(settle([](const auto& model) { return model.state() == State::kOver; }, true))
        << "the shutdown is stuck";

    EXPECT_FALSE(world_.visiting);
    for (const std::uint32_t die : world_.touched) EXPECT_TRUE(is_abandoned(die)) << die;
    for (const std::uint32_t die : world_.running) EXPECT_TRUE(is_abandoned(die)) << die;
    if (!world_.abandoned.empty()) ++tally_["abandoned worker"];
    if (!world_.arbiter.pinned_reason().empty()) ++tally_["pinned slot"];
    return world_.granted;
  }

 private:
  bool one_in(std::uint32_t count) { return random_() % count == 0; }
  SimulatedModel& any_model() { return models_.at(random_() % models_.size()); }
  bool is_abandoned(std::uint32_t die) const {
    return std::ranges::count(world_.abandoned, die) > 0;
  }

  bool settle(bool (*is_settled)(const SimulatedModel&), bool with_faults) {
    for (int ticks = 0; ticks < kMaxSettlingTicks; ++ticks) {
      if (with_faults && one_in(3)) inject_fault();
      tick();
      if (std::ranges::all_of(models_, is_settled)) return true;
    }
    return false;
  }

  void tick() {
    world_.time += one_in(40) ? 500ms : 1ms;
    if (world_.visiting && !hung_.contains(*world_.visiting) && !one_in(4)) {
      const std::uint32_t die = *world_.visiting;
      EXPECT_NO_THROW(kernels::Lease(world_.bulletin->holder, die).check());
      world_.release();
      for (SimulatedModel& model : models_) {
        if (model.has(die)) model.on_visit(die);
      }
    }
    for (SimulatedModel& model : models_) {
      model.finish_a_step();
      model.advance();
      if (model.state() == State::kWaiting) model.place(free_dies());
    }
    if (one_in(8)) {
      const auto die = static_cast<std::uint32_t>(random_() % kDies);
      world_.arbiter.request({protocol::VisitRequest::Kind::kExpect, die});
    }
    const protocol::Time deadline = world_.arbiter.advance();
    EXPECT_EQ(world_.visiting.has_value(), deadline != protocol::kNever);
  }

  std::vector<std::uint32_t> free_dies() const {
    std::vector<std::uint32_t> dies;
    for (std::uint32_t die = 0; die < kDies && world_.arbiter.pinned_reason().empty(); ++die) {
      const bool is_taken = models_[0].has(die) || models_[1].has(die) || is_abandoned(die);
      if (!is_taken && roster_[die].state == Roster::State::kUsable) dies.push_back(die);
    }
    return dies;
  }

  void inject_fault() {
    const auto die = static_cast<std::uint32_t>(random_() % kDies);
    switch (random_() % 16) {
      case 0:
        return void(hung_.insert(die));
      case 1:
        return void(world_.unreachable.insert(die));
      case 2:
        return void(world_.unbindable.insert(die));
      case 3:
        return void(world_.unstoppable.insert(die));
      case 4:
        return void(world_.unkillable.insert(die));
      case 5:
      case 6:
        return any_model().damage_next_result();
      case 7:
      case 8:
        return any_model().poison_a_result();
      case 9:
      case 10:
        for (SimulatedModel& model : models_) model.kill_server();
        return;
      case 11:
        roster_.set(die, Roster::State::kDisabled);
        for (SimulatedModel& model : models_) {
          if (model.has(die)) model.retire("the die was disabled");
        }
        return;
      case 12:
        hung_.erase(die);
        return roster_.set(die, Roster::State::kUsable);
      default:
        return world_.arbiter.lose(die, "its worker crashed");
    }
  }

  std::mt19937 random_;
  Tally& tally_;
  std::uint32_t fault_spacing_ = 10U << random_() % 5;
  World world_{kDies, /*with_workers=*/false};
  Roster roster_;
  std::set<std::uint32_t> hung_;
  std::array<SimulatedModel, 2> models_{
      {{world_, roster_, random_, tally_}, {world_, roster_, random_, tally_}}};
};

TEST(Simulation, KeepsItsPromisesUnderFaults) {
  const char* chosen = std::getenv("DIEMUX_SEEDS");
  std::istringstream range(chosen != nullptr ? chosen : "1-1000");
  std::uint32_t first = 0;
  std::uint32_t last = 0;
  char dash = 0;
  ASSERT_TRUE(range >> first >> dash >> last) << "write DIEMUX_SEEDS=FIRST-LAST";
  Tally tally;
  for (std::uint32_t seed = first; seed <= last && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "replay with DIEMUX_SEEDS=" << seed << '-' << seed);
    Simulation(seed, tally).run();
  }
  for (const auto& [event, count] : tally) std::cout << event << ": " << count << '\n';
  if (chosen != nullptr) return;
  for (const char* event : {"whole reply", "request cut short", "cache hit", "loss in a load",
                            "loss in service", "takeover", "abandoned worker", "pinned slot"}) {
    EXPECT_GT(tally[event], 20U) << event;
  }
}

TEST(Simulation, ASeedReplays) {
  Tally tally;
  const std::vector<std::uint32_t> visits = Simulation(7, tally).run();
  EXPECT_FALSE(visits.empty());
  EXPECT_EQ(Simulation(7, tally).run(), visits);
  EXPECT_NE(Simulation(8, tally).run(), visits);
}

}  // namespace
}  // namespace diemux::simulation
