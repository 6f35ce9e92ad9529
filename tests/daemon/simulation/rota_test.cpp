// Five models, which do not fit together, get requests in bursts and in endless streams. Clients
// give up, loads fail, and the operator unloads models and loads them again. The rota, the
// residency and the lifecycles are the shipped ones.

#include <gtest/gtest.h>

#include "daemon/service/lifecycle.h"
#include "daemon/service/reading_meter.h"
#include "tests/daemon/simulation/surroundings.h"

namespace diemux::simulation {
namespace {

using namespace std::chrono_literals;
using protocol::Duration;
using protocol::Time;
using service::DieSet;
using service::Rota;
using service::Task;
using Presence = service::Sighting::Presence;

constexpr int kModels = 5;
constexpr Duration kTick = 100ms;
constexpr Duration kLongestLoad = 3s;
constexpr Duration kLongestRequest = 4s;
// For one model to come in: each other may have to finish its turn and its requests, and leave.
constexpr Duration kLongestCall =
    service::kLoadsPerTurn * kLongestLoad + kModels * (kLongestRequest + 2s) + kLongestLoad;

struct Model {
  std::uint32_t dies = 1;
  DieSet usable;
  Duration load_time{};
  std::uint32_t spacing = 1;  // Ticks between requests, on average.
  bool is_offered = true;

  std::optional<service::Lifecycle> lifecycle;
  Task task;
  Time task_end;
  Time called_at;
  std::optional<Time> ready_at;
  Time used_at;
  std::map<Rota::Waiter, Time> waiters;
  std::multiset<Time> request_ends;
};

class Turns {
 public:
  Turns(std::uint32_t seed, Tally& tally) : around_{std::mt19937(seed), tally} {
    for (int i = 0; i < kModels; ++i) {
      const std::string name(1, static_cast<char>('a' + i));
      Model& model = models_[name];
      model.dies = 1 + around_.below(kDies);
      const bool names_its_dies = around_.one_in(3);
      model.usable = names_its_dies
                         ? ((1U << model.dies) - 1) << around_.below(kDies - model.dies + 1)
                         : (1U << kDies) - 1;
      model.load_time = kTick * (1 + around_.below(kLongestLoad / kTick - 5));
      model.spacing = 2U << around_.below(8);
      if (around_.one_in(2)) {
        rota_.add_cold(name);
      } else {
        rota_.add_resident(name, now_);
        start(model, {.queues = true, .waits_for_room = true});
      }
    }
  }

  void run() {
    for (int ticks = 0; ticks < 3000 && !testing::Test::HasFailure(); ++ticks) {
      for (auto& [name, model] : models_) act_on(name, model);
      tick();
    }
    for (Time end = now_ + kModels * kLongestCall; now_ < end && !rota_.is_calm();) tick();
    EXPECT_TRUE(rota_.is_calm());
    for (const auto& [name, model] : models_) EXPECT_TRUE(model.waiters.empty()) << name;
  }

 private:
  void start(Model& model, const service::Lifecycle::Settings& settings) {
    EXPECT_FALSE(model.lifecycle) << "a model is loaded twice";
    model.lifecycle.emplace(residency_, settings);
    model.task = {};
    model.called_at = now_;
    model.ready_at.reset();
  }

  void act_on(const std::string& name, Model& model) {
    if (!model.is_offered) {
      if (!around_.one_in(50)) return;
      model.is_offered = true;
      return rota_.add_cold(name);
    }
    if (around_.one_in(model.spacing)) {
      if (!rota_.enter(name)) {
        model.waiters[rota_.wait(name)] = now_;
      } else if (model.ready_at) {
        begin_request(model);
      } else {
        rota_.leave(name, now_);
      }
    }
    if (!model.waiters.empty() && around_.one_in(60)) {
      rota_.stop_waiting(model.waiters.extract(model.waiters.begin()).key());
    }
    if (model.lifecycle && !rota_.is_out(name) &&
        around_.one_in(model.lifecycle->is_over() ? 20 : 2000)) {
      model.lifecycle->unload("by hand");
    }
  }

  void begin_request(Model& model) {
    model.request_ends.insert(now_ + kTick * (1 + around_.below(kLongestRequest / kTick)));
  }

  void tick() {
    now_ += kTick;
    std::map<std::string, service::Sighting> seen;
    for (auto& [name, model] : models_) {
      while (!model.request_ends.empty() && *model.request_ends.begin() <= now_) {
        model.request_ends.erase(model.request_ends.begin());
        rota_.leave(name, model.used_at = now_);
      }
      if (model.lifecycle) work(name, model);
    }
    for (const auto& [name, model] : models_) {
      if (model.lifecycle) seen[name] = model.lifecycle->sighting(model.usable);
      if (rota_.is_called(name)) {
        ASSERT_LT(now_ - model.called_at, kLongestCall) << "another's turn is too long";
      }
      for (const auto& [waiter, since] : model.waiters) {
        ASSERT_LT(now_ - since, kModels * kLongestCall) << name << " starves";
      }
    }
    if (!rota_.is_calm()) obey(rota_.decide(seen, now_), seen);
  }

  void work(const std::string& name, Model& model) {
    service::Lifecycle& lifecycle = *model.lifecycle;
    const Task::Kind kind = model.task.kind;
    if (kind == Task::Kind::kEnd) return drop_if_unloaded(name, model);
    if (kind == Task::Kind::kServe ? !lifecycle.must_break_off() : now_ < model.task_end) return;
    if (kind == Task::Kind::kPlan) plan(model);
    if (kind == Task::Kind::kLoad && around_.one_in(40)) {
      ++around_.tally["failed load"];
      lifecycle.failed({.cause = "a bad file"}, now_);
    } else if (kind == Task::Kind::kOpen || kind == Task::Kind::kLoad ||
               kind == Task::Kind::kRelease) {
      lifecycle.done();
    }
    model.task = lifecycle.next(now_);
    model.task_end = now_ + (model.task.kind == Task::Kind::kLoad ? model.load_time : Duration());
    if (model.task.kind == Task::Kind::kServe) model.ready_at = model.used_at = now_;
  }

  void plan(Model& model) {
    std::vector<service::Berth> berths;
    for (std::uint32_t die = 0; die < kDies && berths.size() < model.dies; ++die) {
      if (model.usable[die] && residency_.vacant()[die]) berths.push_back({die});
    }
    if (berths.size() < model.dies) return model.lifecycle->found_no_room("no room");
    EXPECT_TRUE(model.lifecycle->planned(berths));
  }

  void drop_if_unloaded(const std::string& name, Model& model) {
    if (model.lifecycle->state() != service::ModelState::kUnloading) return;
    model.lifecycle.reset();
    if (rota_.is_out(name)) return;
    EXPECT_EQ(rota_.remove(name).size(), std::exchange(model.waiters, {}).size());
    model.request_ends.clear();
    model.is_offered = false;
    ++around_.tally["unloaded by hand"];
  }

  void obey(const Rota::Orders& orders, const std::map<std::string, service::Sighting>& seen) {
    EXPECT_FALSE(orders.give_up) << "every model fits the empty rig";
    for (const std::string& name : orders.evict) {
      check_eviction(name, seen);
      models_.at(name).lifecycle.value().unload("evicted");
    }
    for (const auto& [name, waiter] : orders.admit) {
      Model& model = models_.at(name);
      EXPECT_EQ(model.waiters.erase(waiter), 1U);
      EXPECT_TRUE(model.ready_at || model.lifecycle.value().is_over());
      begin_request(model);
    }
    if (!orders.load) return;
    Model& model = models_.at(*orders.load);
    EXPECT_TRUE(model.is_offered && !model.waiters.empty()) << "nobody has asked for it";
    start(model, {.waits_for_room = true});
  }

  void check_eviction(const std::string& name,
                      const std::map<std::string, service::Sighting>& seen) {
    const Model& model = models_.at(name);
    if (!model.ready_at) return void(++around_.tally["withdrawn"]);
    EXPECT_TRUE(model.request_ends.empty()) << "a request loses its model";
    const bool is_in_the_way = std::ranges::any_of(seen, [&](const auto& other) {
      return other.second.presence == Presence::kLacksRoom &&
             (other.second.dies & seen.at(name).dies).any();
    });
    EXPECT_TRUE(is_in_the_way) << "a model leaves for nothing";
    const Duration load_time = *model.ready_at - model.called_at;
    const bool has_had_turn = now_ - *model.ready_at >= service::kLoadsPerTurn * model.load_time;
    EXPECT_TRUE(has_had_turn || now_ - model.used_at >= std::min(load_time, model.load_time))
        << "thrashing";
    ++around_.tally[model.waiters.empty() ? "evicted when idle" : "evicted when busy"];
  }

  Surroundings around_;
  Time now_;
  service::Residency residency_;
  Rota rota_;
  std::map<std::string, Model> models_;
};

TEST(Rota, StarvesNoModelAndEvictsNoRequest) {
  Tally tally;
  for (std::uint32_t seed = 1; seed <= 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    EXPECT_NO_THROW(Turns(seed, tally).run());
  }
  for (const char* event :
       {"evicted when idle", "evicted when busy", "withdrawn", "failed load", "unloaded by hand"}) {
    EXPECT_GT(tally[event], 20U) << event;
  }
}

TEST(Rota, EvictsTheLeastRecentlyUsedAndThenGivesUp) {
  Rota rota;
  const Time start;
  std::map<std::string, service::Sighting> seen;
  for (const char* name : {"a", "b", "c"}) {
    rota.add_resident(name, start);
    seen[name] = {Presence::kServing, DieSet().set(name[0] - 'a')};
  }
  rota.add_cold("new");
  rota.decide(seen, start + 1s);
  Time now = start + 1s;
  for (const char* name : {"b", "c", "a"}) {
    ASSERT_TRUE(rota.enter(name));
    rota.leave(name, now += 1s);
  }
  rota.wait("new");
  EXPECT_EQ(rota.decide(seen, now += 1min).load, "new");
  seen["new"] = {Presence::kLacksRoom, DieSet().set()};
  for (const char* name : {"b", "c", "a"}) {
    EXPECT_EQ(rota.decide(seen, now).evict, std::vector<std::string>{name});
    EXPECT_TRUE(rota.decide(seen, now).evict.empty()) << "it has not left yet";
    seen.erase(name);
  }
  EXPECT_EQ(rota.decide(seen, now).give_up, "new");
}

TEST(ReadingMeter, DiscountsTheRowsThatAreUnderWay) {
  service::ReadingMeter meter;
  const Time start;
  meter.count(500, start);
  meter.begin(1, 1000, start);
  meter.count(700, start);
  EXPECT_FALSE(meter.of(1, start).value().seconds_left);
  meter.count(800, start + 10s);
  const service::Estimate estimate = meter.of(1, start + 15s).value();
  EXPECT_DOUBLE_EQ(estimate.share_done, 0.15);
  EXPECT_DOUBLE_EQ(estimate.seconds_left.value(), 85);
  meter.end(1);
  EXPECT_FALSE(meter.of_oldest(start));
}

}  // namespace
}  // namespace diemux::simulation
