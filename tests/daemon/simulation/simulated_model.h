#pragma once

// Stands for a model's thread: it does the tasks of the shipped Lifecycle, over several ticks each,
// and runs the shipped Engine. It checks that each task is called for.

#include <memory>
#include <numeric>

#include "daemon/service/lifecycle.h"
#include "tests/daemon/simulation/clients.h"

namespace diemux::simulation {

using service::Task;

inline constexpr protocol::Duration kRecoveryTimeout = std::chrono::seconds(5);

struct ModelShape {
  std::uint32_t fewest_dies = 1;
  std::uint32_t most_dies = 1;
  bool is_recurrent = false;
  std::uint32_t spare_dies = 0;  // That it would borrow.
  std::uint32_t most_ranks = 1;
};

class SimulatedModel {
 public:
  // `dies` outlasts a server, and may hold what an earlier one has left.
  SimulatedModel(Surroundings& around, service::Residency& residency, const ModelShape& shape,
                 std::optional<SimulatedDies>& dies, const service::Lifecycle::Settings& settings)
      : around_(around),
        residency_(residency),
        shape_(shape),
        dies_(dies),
        lifecycle_(residency, settings),
        is_inherited_(settings.is_inherited) {
    if (!dies_) return;
    ++around_.tally["takeover"];
    lifecycle_.inherit(berths_of(dies_->dies()), dies_->loaded_stages(),
                       dies_->dies().size() > shape.most_dies);
    had_dies_ = true;
  }

  const service::Lifecycle& lifecycle() const { return lifecycle_; }
  bool is_settled() const {
    const bool is_ready = lifecycle_.state() == service::ModelState::kReady;
    return clients_.are_answered() && (is_ready || lifecycle_.is_over());
  }

  void submit() {
    if (lifecycle_.has_served()) clients_.submit();
  }
  void cancel() { clients_.cancel(); }
  void unload(const std::string& reason) {
    lifecycle_.unload(reason);
    close();
    heed_residency();
  }
  void heed_residency() {
    if (task_.kind == Task::Kind::kServe && lifecycle_.is_asked_for_dies()) {
      const bool is_tied_down = engine_.counts().longest > kernels::kPageTokens;
      if (is_tied_down) ++around_.tally["spare dies kept for a long request"];
      lifecycle_.set_tied_down(is_tied_down);
    }
    is_broken_off_ |= lifecycle_.must_break_off();
    is_woken_ = true;
  }

  void advance() {
    if (task_.kind == Task::Kind::kWait && is_due()) begin_next_task();
    try {
      if (work()) begin_next_task();
    } catch (const std::exception& error) {
      fail(rig::Failure::of(error));
      begin_next_task();
    }
    clients_.listen();
  }

 private:
  // The rig has dies of two sizes.
  static service::DieSet peers_of(std::uint32_t die) { return die < 4 ? 0b001111 : 0b110000; }
  static std::vector<service::Berth> berths_of(const std::vector<std::uint32_t>& dies) {
    std::vector<service::Berth> berths;
    for (const std::uint32_t die : dies) berths.push_back({die, peers_of(die)});
    return berths;
  }
  protocol::Time now() const { return around_.world.time; }

  // A waiting thread wakes for nothing else.
  bool is_due() const {
    return is_woken_ || now() >= task_.until || residency_.version() != seen_version_;
  }

  void begin_next_task() {
    task_ = lifecycle_.next(now());
    seen_version_ = residency_.version();
    is_woken_ = is_broken_off_ = false;
    if (task_.kind == Task::Kind::kPlan) make_plan();
    if (task_.kind == Task::Kind::kRetire) check_retirement();
    if (task_.kind == Task::Kind::kRelease) check_release();
    if (task_.kind == Task::Kind::kLoad) begin_load();
    if (task_.kind == Task::Kind::kServe) begin_service();
    if (task_.kind == Task::Kind::kEnd) end();
  }

  // True once the task is over.
  bool work() {
    switch (task_.kind) {
      case Task::Kind::kOpen:
        return report_if(around_.one_in(3));
      case Task::Kind::kPlan:
        return around_.one_in(3) && report_plan();
      case Task::Kind::kRetire:
        return report_if(!dies_ || dies_->retire(task_.stage));
      case Task::Kind::kLoad:
        if (!dies_) dies_.emplace(around_, lifecycle_.dies(), ranks(), capacity());
        return is_broken_off_ || report_if(dies_->load(lifecycle_.dies()));
      case Task::Kind::kServe:
        return serve();
      case Task::Kind::kRelease:
        if (dies_ && dies_->release()) dies_.reset();
        return report_if(!dies_);
      default:
        return false;
    }
  }

  bool report_if(bool is_done) {
    if (is_done) lifecycle_.done();
    return is_done;
  }

  void fail(const rig::Failure& failure) {
    ++around_.tally[task_.kind == Task::Kind::kServe ? "loss in service" : "loss in a recovery"];
    may_give_up_ |= !failure.die || (!lifecycle_.has_served() && !is_inherited_);
    if (failure.die) blamed_.set(*failure.die);
    lifecycle_.failed(failure, now());
  }

  void make_plan() {
    gives_back_ = lifecycle_.is_asked_for_dies();
    if (!gives_back_) check_that_no_spare_will_do();
    plan_ = free_dies(shape_.most_dies + (task_.may_borrow ? shape_.spare_dies : 0), {});
    misses_borrowed_dies_ =
        free_dies(shape_.most_dies, lifecycle_.borrowers_dies()).size() > plan_.size();
  }

  std::vector<std::uint32_t> free_dies(std::uint32_t most, service::DieSet as_if_free) const {
    const std::vector<std::uint32_t> busy = lifecycle_.others_dies();
    std::vector<std::uint32_t> dies;
    for (std::uint32_t die = 0; die < kDies && dies.size() < most; ++die) {
      const bool is_free = as_if_free[die] || std::ranges::count(busy, die) == 0;
      if (is_free && residency_.is_usable(die)) dies.push_back(die);
    }
    return dies;
  }

  bool report_plan() {
    if (task_.may_ask && misses_borrowed_dies_) {
      lifecycle_.needs_borrowed_dies(now());
      return true;
    }
    has_room_ = plan_.size() >= shape_.fewest_dies;
    // One that was to give dies back, and has lost its own meanwhile, asks with its next plan.
    const bool asks_next = gives_back_ && !has_room_;
    EXPECT_TRUE(!misses_borrowed_dies_ || asks_next || (had_dies_ && is_late()))
        << "a model makes do, though another has borrowed dies";
    if (!has_room_) lifecycle_.found_no_room("no room");
    if (has_room_ && lifecycle_.planned(berths_of(plan_), plan_.size() > shape_.most_dies)) {
      if (gives_back_) ++around_.tally["spare dies given back"];
      if (had_dies_) ++around_.tally["model planned anew"];
      had_dies_ = has_new_plan_ = true;
    }
    return true;
  }

  std::uint32_t ranks() const {
    return std::gcd<std::uint32_t>(shape_.most_ranks, lifecycle_.dies().size());
  }

  kernels::Capacity capacity() const {
    const auto count = static_cast<std::uint32_t>(lifecycle_.dies().size());
    const bool is_cramped = count == 1 && shape_.most_dies > 1;
    return engine::settings(2 + 2 * count, shape_.is_recurrent ? 6 : 0, 1,
                            (is_cramped ? 1 : 2) * kernels::kPageTokens)
        .capacity;
  }

  void begin_load() {
    for (const std::uint32_t die : lifecycle_.dies()) EXPECT_TRUE(residency_.is_usable(die)) << die;
    has_new_plan_ = false;
    if (dies_) dies_->begin_load();
  }

  void begin_service() {
    SimulatedDies& dies = dies_.value();
    EXPECT_TRUE(dies.is_at_rest());
    EXPECT_EQ(dies.loaded_stages().count(), dies.dies().size());
    EXPECT_EQ(dies.dies(), lifecycle_.dies());
    EXPECT_EQ(lifecycle_.state(), service::ModelState::kReady);
    blamed_.reset();
    clients_.note_context(dies.shape().capacity.context);
    engine::SchedulerSettings settings = engine::settings_for(dies.shape(), /*overlap=*/true);
    if (!around_.one_in(3)) settings.speculation = random_speculation(settings.lanes);
    engine_.resume(dies, settings);
  }

  // A new plan may have another drafter than the last.
  engine::Speculation random_speculation(std::uint32_t lanes) {
    engine::Speculation speculation{.has_die_drafter = around_.one_in(2),
                                    .fixed_tokens = around_.below(3),
                                    .costs = engine::decode_costs(lanes)};
    if (speculation.has_die_drafter && around_.one_in(2)) return speculation;
    speculation.host_drafter = [](std::span<const engine::Token> known, std::uint32_t most) {
      std::vector<engine::Token> right(known.begin(), known.end());
      const std::vector<engine::Token> reply = engine::reply_alone(right, most - right.size());
      right.insert(right.end(), reply.begin(), reply.end());
      return std::make_unique<engine::ScriptedDrafter>(std::move(right), 20, 0.9F);
    };
    return speculation;
  }

  bool serve() {
    last_served_ = now();
    if (is_broken_off_) {
      engine_.pause();
      return true;
    }
    const std::optional<rig::Failure> failure = engine_.turn();
    clients_.note(dies_.value().take_harm());
    if (failure) {
      clients_.note({.faults = 1});
      fail(*failure);
    }
    return failure.has_value();
  }

  void close() {
    if (std::exchange(is_closed_, true)) return;
    clients_.note_closure(lifecycle_.end_reason());
    engine_.close(lifecycle_.end_reason());
  }

  void end() {
    EXPECT_FALSE(dies_) << "a model has ended on its dies";
    if (!is_closed_ && !may_give_up_) {
      EXPECT_FALSE(has_room_) << "a model has given up, though there was room";
      EXPECT_TRUE(!had_dies_ || is_late()) << "a model has given up before its deadline";
      if (had_dies_) ++around_.tally["deadline missed"];
    }
    close();
  }

  bool is_late() const { return now() >= last_served_ + kRecoveryTimeout; }

  void check_retirement() const {
    if (!dies_ || !dies_->loaded_stages()[task_.stage]) return;
    const std::uint32_t die = dies_->dies()[task_.stage];
    EXPECT_TRUE(blamed_[die] || !residency_.is_usable(die)) << "sound weights are thrown away";
  }

  void check_release() const {
    EXPECT_TRUE(is_closed_ || may_give_up_ || has_new_plan_ || is_late())
        << "the weights are thrown away with nowhere to go";
  }

  void check_that_no_spare_will_do() const {
    service::DieSet lost;
    for (const std::uint32_t die : lifecycle_.dies()) lost[die] = !residency_.is_usable(die);
    const auto has_spares = [&](service::DieSet peers) {
      return (lost & peers).count() <= (residency_.vacant() & peers).count();
    };
    EXPECT_FALSE(!lifecycle_.dies().empty() && has_spares(peers_of(0)) && has_spares(peers_of(4)))
        << "a whole model is planned anew where spares would do";
  }

  Surroundings& around_;
  service::Residency& residency_;
  ModelShape shape_;
  std::optional<SimulatedDies>& dies_;
  service::Lifecycle lifecycle_;
  engine::Engine engine_{[] {}};
  Clients clients_{around_, engine_};

  Task task_;
  std::vector<std::uint32_t> plan_;
  std::uint64_t seen_version_ = 0;
  bool is_woken_ = true;
  bool is_broken_off_ = false;
  bool is_closed_ = false;

  // What the checks go by.
  bool is_inherited_;
  bool had_dies_ = false;
  bool has_room_ = true;
  bool has_new_plan_ = false;
  bool gives_back_ = false;
  bool misses_borrowed_dies_ = false;
  bool may_give_up_ = false;
  service::DieSet blamed_;
  protocol::Time last_served_ = now();
};

}  // namespace diemux::simulation
