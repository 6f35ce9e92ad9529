#include "daemon/service/lifecycle.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

namespace diemux::service {
namespace {

using protocol::Time;
using Kind = Task::Kind;

std::uint32_t first_of(DieSet dies) {
  std::uint32_t die = 0;
  while (!dies.test(die)) ++die;
  return die;
}

std::string why_unusable(const rig::Roster& roster, std::uint32_t die) {
  if (roster[die].state == rig::Roster::State::kSetAside) return roster[die].cause;
  return fmt::format("die {} was disabled", die);
}

}  // namespace

const char* name_of(ModelState state) {
  constexpr std::array kNames = {"loading", "ready", "failed", "unloading", "recovering"};
  return kNames.at(static_cast<std::size_t>(state));
}

Lifecycle::Lifecycle(Residency& residency, const Settings& settings)
    : residency_(residency), settings_(settings), tenant_(residency.enter(settings.queues)) {}

void Lifecycle::inherit(const std::vector<Berth>& berths, DieSet loaded_stages, bool borrows) {
  adopt(berths);
  residency_.set_borrowing(tenant_, borrows);
  for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
    stages_[stage].condition = loaded_stages[stage] ? Condition::kLoaded : Condition::kSpent;
  }
  residency_.leave_queue(tenant_);
}

Task Lifecycle::next(Time now) {
  if (!is_over()) task_ = choose(now);
  return task_;
}

Task Lifecycle::choose(Time now) {
  if (unloading_ || has_given_up_) {
    next_berths_.clear();
    next_borrows_ = false;
    stop_asking();
    if (!stages_.empty()) return {Kind::kRelease};
    residency_.leave_queue(tenant_);
    return {Kind::kEnd};
  }
  if (!is_open_) return {Kind::kOpen};
  if (must_release_) return {Kind::kRelease};

  take_stock(now);
  // At once, and whether or not there is a die to go to: this one may be overheating.
  for (std::uint32_t index = 0; index < stages_.size(); ++index) {
    Stage& stage = stages_[index];
    if (stage.condition == Condition::kLoaded && !residency_.is_usable(stage.berth.die)) {
      stage.condition = Condition::kSpent;
    }
    if (stage.condition == Condition::kSpent) return {Kind::kRetire, index};
  }
  if (must_give_back()) {
    begin_recovery("it is giving its spare dies to another model", now);
    return {Kind::kPlan};
  }
  if (std::exchange(is_at_rest_, false)) {
    has_served_ = true;
    failure_.clear();
    deadline_.reset();
    return {Kind::kServe};
  }
  if (now < resume_at_) return {.until = resume_at_};
  if (!stages_.empty() && fill_empty_stages()) {
    stop_asking();
    return {Kind::kLoad};
  }
  return find_room(now);
}

// No single die will do, so the whole model needs a new plan. The stages that are left keep their
// weights until there is one, since a die may yet come back.
Task Lifecycle::find_room(Time now) {
  if (residency_.must_wait(tenant_)) return {};
  const bool may_ask =
      !has_asked_in_vain_ && borrowers_dies().any() && now < asks_until_.value_or(protocol::kNever);
  if (may_ask && asks_until_) return {.until = *asks_until_};
  const bool is_late = !deadline_ || now >= *deadline_;
  // Its own weights may be what leaves no room, where dies share their memory.
  if (is_late && !stages_.empty()) return {Kind::kRelease};
  const bool is_news = !no_room_ || planning_version_ != residency_.version();
  if (is_news || asks_until_ || (is_late && !task_.is_last_try)) {
    no_room_.reset();
    planning_version_ = residency_.version();
    return {.kind = Kind::kPlan,
            .is_last_try = is_late,
            .may_borrow = residency_.may_borrow(tenant_),
            .may_ask = may_ask};
  }
  if (!is_late) return {.until = deadline_.value()};
  if (waits_for_room()) return {.is_last_try = true};
  give_up(no_room_.value());
  residency_.leave_queue(tenant_);
  return {Kind::kEnd};
}

void Lifecycle::take_stock(Time now) {
  for (Stage& stage : stages_) {
    // Its load was not reported done, so nobody knows what it holds.
    if (stage.condition == Condition::kLoading) stage.condition = Condition::kSpent;
    const bool is_usable = residency_.is_usable(stage.berth.die);
    if (!is_usable || stage.condition != Condition::kLoaded) is_at_rest_ = false;
    if (!is_usable && !deadline_) {
      begin_recovery(why_unusable(residency_.roster(), stage.berth.die), now);
    }
  }
}

// Gives each a die, its own if that is still usable; or changes nothing.
bool Lifecycle::fill_empty_stages() {
  std::vector<Stage> filled = stages_;
  // Only a new plan can tell whether a stage fits beside a neighbour.
  DieSet empty = residency_.vacant(false) & residency_.vacant(true);
  for (Stage& stage : filled) {
    if (stage.condition != Condition::kEmpty) continue;
    stage.condition = Condition::kLoading;
    if (residency_.is_usable(stage.berth.die)) continue;
    DieSet choices = stage.berth.stand_ins & empty;
    for (std::uint32_t die = 0; die < choices.size(); ++die) {
      if (stage.claimed[die] && residency_.is_usable(die)) choices.set(die);
    }
    if (choices.none()) return false;
    stage.berth.die = first_of(choices);
    stage.claimed.set(stage.berth.die);
    empty.reset(stage.berth.die);
  }
  stages_ = std::move(filled);
  update_claims();
  return true;
}

void Lifecycle::done() {
  if (task_.kind == Kind::kOpen) is_open_ = true;
  if (task_.kind == Kind::kRetire) stages_.at(task_.stage).condition = Condition::kEmpty;
  if (task_.kind == Kind::kRelease) {
    must_release_ = false;
    is_at_rest_ = false;
    adopt(std::exchange(next_berths_, {}));
    residency_.set_borrowing(tenant_, std::exchange(next_borrows_, false));
  }
  if (task_.kind == Kind::kLoad) {
    for (Stage& stage : stages_) {
      stage.condition = Condition::kLoaded;
      stage.claimed = DieSet().set(stage.berth.die);
    }
    is_at_rest_ = true;
    update_claims();
  }
}

bool Lifecycle::planned(std::vector<Berth> berths, bool borrows) {
  const DieSet available = vacant() | residency_.held_by(tenant_);
  const DieBytes neighbours = residency_.neighbours_of(tenant_);
  const auto is_available = [&](const Berth& berth) {
    return available[berth.die] && residency_.is_usable(berth.die) &&
           neighbours[berth.die] <= neighbours_[berth.die];
  };
  if (!std::ranges::all_of(berths, is_available)) return false;
  residency_.leave_queue(tenant_);
  stop_asking();
  if (borrows) residency_.set_borrowing(tenant_, true);
  if (stages_.empty()) {
    adopt(berths);
  } else {
    next_borrows_ = borrows;
    next_berths_ = std::move(berths);
    must_release_ = true;
    update_claims();
  }
  return true;
}

void Lifecycle::found_no_room(const std::string& why) {
  // Then it cannot give dies back either, until it is told otherwise.
  is_tied_down_ = true;
  const bool has_asked = has_asked_in_vain_ || asks_until_;
  stop_asking();
  has_asked_in_vain_ = has_asked && borrowers_dies().any();
  no_room_ = why;
}

void Lifecycle::needs_borrowed_dies(Time now) {
  asks_until_ = deadline_.value_or(now + kLongestAsking);
  residency_.set_asking(tenant_, true);
}

void Lifecycle::stop_asking() {
  asks_until_.reset();
  has_asked_in_vain_ = false;
  residency_.set_asking(tenant_, false);
}

void Lifecycle::failed(const rig::Failure& failure, Time now) {
  if (!failure.die || (!has_served_ && !settings_.is_inherited)) return give_up(failure.cause);
  resume_at_ = std::max(resume_at_, now + residency_.note(failure, now));
  for (Stage& stage : stages_) {
    if (stage.berth.die == failure.die) stage.condition = Condition::kSpent;
  }
  begin_recovery(failure.cause, now);
}

void Lifecycle::unload(const std::string& reason) {
  if (!unloading_) unloading_ = reason;
}

bool Lifecycle::must_break_off() const {
  if (unloading_) return true;
  const auto is_usable = [this](const Stage& stage) {
    return residency_.is_usable(stage.berth.die);
  };
  return (task_.kind == Kind::kLoad || task_.kind == Kind::kServe) &&
         (must_give_back() || !std::ranges::all_of(stages_, is_usable));
}

ModelState Lifecycle::state() const {
  if (unloading_) return ModelState::kUnloading;
  if (is_over()) return ModelState::kFailed;
  if (!has_served_) return ModelState::kLoading;
  const bool is_well = task_.kind == Kind::kServe && failure_.empty() && !must_break_off();
  return is_well ? ModelState::kReady : ModelState::kRecovering;
}

Sighting Lifecycle::sighting(DieSet usable) const {
  using Presence = Sighting::Presence;
  const DieSet held = residency_.held_by(tenant_);
  const bool is_guest = residency_.is_guest(tenant_);
  if (unloading_) return {Presence::kLeaving, held, is_guest};
  if (is_over()) return {Presence::kFailed};
  if (has_served_) return {Presence::kServing, held, is_guest};
  // Otherwise it has yet to try the dies that were last set free.
  const bool has_tried =
      task_.kind == Kind::kWait && task_.is_last_try && planning_version_ == residency_.version();
  return has_tried && waits_for_room() ? Sighting{Presence::kLacksRoom, usable, is_guest}
                                       : Sighting{Presence::kArriving, held, is_guest};
}

std::vector<std::uint32_t> Lifecycle::dies() const {
  std::vector<std::uint32_t> dies;
  for (const Stage& stage : stages_) dies.push_back(stage.berth.die);
  return dies;
}

void Lifecycle::begin_recovery(const std::string& cause, Time now) {
  failure_ = cause;
  if (!deadline_) deadline_ = now + settings_.recovery_timeout;
}

void Lifecycle::give_up(const std::string& cause) {
  const bool follows = !failure_.empty() && failure_ != cause;
  failure_ = follows ? fmt::format("{}. Then: {}", failure_, cause) : cause;
  has_given_up_ = true;
}

void Lifecycle::adopt(const std::vector<Berth>& berths) {
  stages_.clear();
  for (const Berth& berth : berths) {
    stages_.push_back({.berth = berth, .claimed = DieSet().set(berth.die)});
  }
  update_claims();
}

// The owner counts a die as a group's until its place has been given to another.
void Lifecycle::update_claims() {
  DieSet dies;
  DieBytes bytes{};
  const auto claim = [&](DieSet some, std::uint64_t each) {
    dies |= some;
    for (std::uint32_t die = 0; die < some.size(); ++die) {
      if (some[die]) bytes[die] = std::max(bytes[die], each);
    }
  };
  for (const Stage& stage : stages_) claim(stage.claimed, stage.berth.bytes);
  for (const Berth& berth : next_berths_) claim(DieSet().set(berth.die), berth.bytes);
  residency_.hold(tenant_, dies, bytes);
}

}  // namespace diemux::service
