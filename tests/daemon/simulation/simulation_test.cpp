// Two models share a swapped rig while, at any moment of load, service, recovery or shutdown:
//   a worker crashes or hangs; a die cannot be reached, or bound; a worker cannot be paused, or
//   killed; a hand-off is damaged; a result is NaN; the server is killed; a die is disabled or
//   enabled; a model is unloaded or loaded.
// Their stages have up to four ranks, and they may borrow spare dies.
// The arbiter, the residency, the lifecycles and the engines are the shipped ones. World checks the
// slot rule, SimulatedModel each task, and Clients each token and each request's end.
//
// DIEMUX_SEEDS=FIRST-LAST runs other seeds, or replays one.

#include <cstdlib>
#include <iostream>
#include <sstream>

#include "tests/daemon/simulation/simulated_model.h"

namespace diemux::simulation {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxSettlingTicks = 20'000;

class Simulation {
 public:
  Simulation(std::uint32_t seed, Tally& tally) : around_{std::mt19937(seed), tally} {
    for (Place& place : places_) {
      const std::uint32_t fewest = 1 + around_.below(3);
      place.shape = {fewest, std::min(fewest + around_.below(2), 3U), around_.one_in(2),
                     around_.below(2) * around_.below(4), 1U << around_.below(3)};
      load(place, {.queues = true});
    }
  }

  // Returns the order of the visits.
  std::vector<std::uint32_t> run() {
    for (std::uint32_t ticks = around_.below(600); ticks > 0; --ticks) {
      if (around_.one_in(fault_spacing_)) inject_fault();
      if (around_.one_in(12)) with_any_model(&SimulatedModel::submit);
      if (around_.one_in(100)) with_any_model(&SimulatedModel::cancel);
      tick();
    }
    if (around_.one_in(2)) settle();
    stop();
    EXPECT_FALSE(world_.visiting);
    for (const std::uint32_t die : world_.touched) EXPECT_TRUE(around_.is_abandoned(die)) << die;
    for (const std::uint32_t die : world_.running) EXPECT_TRUE(around_.is_abandoned(die)) << die;
    if (!world_.abandoned.empty()) ++around_.tally["abandoned worker"];
    if (!world_.arbiter.pinned_reason().empty()) ++around_.tally["pinned slot"];
    return world_.granted;
  }

 private:
  struct Place {
    ModelShape shape;
    std::optional<SimulatedDies> dies;
    std::optional<SimulatedModel> model;  // None while there is no server.
  };

  Place& any_place() { return places_.at(around_.below(places_.size())); }
  void with_any_model(void (SimulatedModel::*action)()) {
    if (Place& place = any_place(); place.model) (*place.model.*action)();
  }

  void load(Place& place, service::Lifecycle::Settings settings) {
    settings.recovery_timeout = kRecoveryTimeout;
    place.model.emplace(around_, residency_, place.shape, place.dies, settings);
  }

  template <typename Condition>
  bool tick_until(bool with_faults, Condition holds) {
    for (int ticks = 0; ticks < kMaxSettlingTicks; ++ticks) {
      if (with_faults && around_.one_in(3)) inject_fault();
      tick();
      const auto is_done = [&](const Place& place) { return place.model && holds(*place.model); };
      if (std::ranges::all_of(places_, is_done)) return true;
    }
    return false;
  }

  void settle() {
    EXPECT_TRUE(tick_until(false, [](const SimulatedModel& model) { return model.is_settled(); }))
        << "a request or a model is stuck";
    for (std::uint32_t die = 0; die < kDies; ++die) {
      EXPECT_TRUE(residency_.is_usable(die) || !world_.arbiter.has_worker(die)) << die;
    }
  }

  void stop() {
    tick_until(false, [](const SimulatedModel&) { return true; });
    is_stopping_ = true;
    for (Place& place : places_) place.model.value().unload("the daemon is stopping");
    const auto is_over = [](const SimulatedModel& model) {
      return model.lifecycle().is_over() && model.is_settled();
    };
    EXPECT_TRUE(tick_until(true, is_over)) << "the shutdown is stuck";
    world_.arbiter.advance();
  }

  void tick() {
    world_.time += around_.one_in(40) ? 500ms : 1ms;
    if (world_.visiting && !around_.hung[*world_.visiting] && !around_.one_in(4)) {
      const std::uint32_t die = *world_.visiting;
      EXPECT_NO_THROW(kernels::Lease(world_.bulletin->holder, die).check());
      world_.release();
      for (Place& place : places_) {
        if (place.dies) place.dies->on_visit(die);
      }
    }
    if (!places_[0].model) restart_server();
    for (Place& place : places_) {
      if (place.dies) place.dies->compute();
      if (place.model && residency_.is_anyone_asking()) place.model->heed_residency();
      if (place.model) place.model->advance();
    }
    if (around_.one_in(8)) {
      world_.arbiter.request({protocol::VisitRequest::Kind::kExpect, around_.below(kDies)});
    }
    const protocol::Time deadline = world_.arbiter.advance();
    EXPECT_EQ(world_.visiting.has_value(), deadline != protocol::kNever);
  }

  // Its clients lose their connections. The next one has the roster from its notes, and keeps the
  // workers of each model that has been loaded.
  void kill_server() {
    for (Place& place : places_) place.model.reset();
    residency_ = service::Residency(residency_.roster());
  }
  void restart_server() {
    bool is_clear = true;
    for (Place& place : places_) {
      if (!place.dies || place.dies->has_been_loaded()) continue;
      if (place.dies->release()) place.dies.reset();
      is_clear = is_clear && !place.dies;
    }
    if (!is_clear) return;
    for (Place& place : places_) load(place, {.queues = true, .is_inherited = true});
  }

  void set_enabled(std::uint32_t die, bool enabled) {
    if (enabled) around_.hung.reset(die);
    residency_.set_enabled(die, enabled);
    for (Place& place : places_) {
      if (place.model) place.model->heed_residency();
    }
  }

  void load_or_unload(Place& place) {
    if (!place.model || is_stopping_) return;
    if (!place.model->lifecycle().is_over()) {
      if (around_.one_in(4)) place.model->unload("the model was unloaded");
    } else if (place.model->is_settled()) {
      load(place, {});
    }
  }

  void inject_fault() {
    const std::uint32_t die = around_.below(kDies);
    Place& place = any_place();
    switch (around_.below(24)) {
      case 0:
        return void(around_.hung.set(die));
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
      case 7:
        return place.dies ? place.dies->damage_next_step() : void();
      case 8:
        return place.dies ? place.dies->poison_next_step() : void();
      case 9:
      case 10:
        return is_stopping_ ? void() : kill_server();
      case 11:
      case 12:
        return set_enabled(die, false);
      case 13:
      case 14:
      case 15:
        return set_enabled(die, true);
      case 16:
      case 17:
        return load_or_unload(place);
      default:
        return world_.arbiter.lose(die, "its worker crashed");
    }
  }

  Surroundings around_;
  owner::World& world_ = around_.world;
  std::uint32_t fault_spacing_ = 5U << around_.below(5);
  service::Residency residency_;
  std::array<Place, 2> places_;
  bool is_stopping_ = false;
};

TEST(Simulation, KeepsItsPromisesUnderFaults) {
  const char* chosen = std::getenv("DIEMUX_SEEDS");
  std::istringstream range(chosen != nullptr ? chosen : "1-3000");
  std::uint32_t first = 0;
  std::uint32_t last = 0;
  char dash = 0;
  ASSERT_TRUE(range >> first >> dash >> last) << "write DIEMUX_SEEDS=FIRST-LAST";
  Tally tally;
  for (std::uint32_t seed = first; seed <= last && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "replay with DIEMUX_SEEDS=" << seed << '-' << seed);
    EXPECT_NO_THROW(Simulation(seed, tally).run());
  }
  for (const auto& [event, count] : tally) std::cout << event << ": " << count << '\n';
  if (chosen != nullptr) return;
  for (const char* event : {"whole reply",
                            "whole reply across a fault",
                            "cancelled",
                            "cache hit",
                            "failed for NaN",
                            "failed at its third fault",
                            "failed for its length",
                            "failed with its model",
                            "loss in service",
                            "loss in a recovery",
                            "stage loaded onto its die",
                            "stage moved to a spare",
                            "model planned anew",
                            "deadline missed",
                            "takeover",
                            "abandoned worker",
                            "pinned slot",
                            "right and wrong guesses across a fault",
                            "step on standby",
                            "rank's step on standby",
                            "wait for a lost rank",
                            "spare dies given back",
                            "spare dies kept for a long request",
                            "lapse under a permitted step"}) {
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
