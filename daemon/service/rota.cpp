#include "daemon/service/rota.h"

#include <algorithm>
#include <utility>

namespace diemux::service {

using protocol::Time;
using Presence = Sighting::Presence;

bool Rota::Place::has_had_turn(Time now) const {
  return now - ready_at.value() >= std::max(kLoadsPerTurn * load_time(), kShortestTurn);
}

bool Rota::Place::may_leave(Time now) const {
  const bool is_idle = now - used_at >= std::min(load_time(), kLongestPause);
  return requests == 0 && (is_idle || has_had_turn(now));
}

void Rota::add_resident(const std::string& model, Time now) {
  Place& place = places_[model];
  place.gate = Gate::kOpen;
  place.loading_since = now;
  place.ready_at.reset();
}

std::set<Rota::Waiter> Rota::remove(const std::string& model) {
  const auto node = places_.extract(model);
  return node ? std::move(node.mapped().waiters) : std::set<Waiter>();
}

bool Rota::enter(const std::string& model) {
  if (!has_gate(model, Gate::kOpen)) return false;
  ++places_[model].requests;
  return true;
}

void Rota::leave(const std::string& model, Time now) {
  const auto found = places_.find(model);
  if (found == places_.end()) return;
  --found->second.requests;
  found->second.used_at = now;
}

Rota::Waiter Rota::wait(const std::string& model) {
  places_.at(model).waiters.insert(++last_waiter_);
  return last_waiter_;
}

void Rota::stop_waiting(Waiter waiter) {
  for (auto& [name, place] : places_) place.waiters.erase(waiter);
}

std::size_t Rota::waiting_for(const std::string& model) const {
  const auto found = places_.find(model);
  return found == places_.end() ? 0 : found->second.waiters.size();
}

bool Rota::has_gate(const std::string& model, Gate gate) const {
  const auto found = places_.find(model);
  return found != places_.end() && found->second.gate == gate;
}

bool Rota::is_calm() const {
  return std::ranges::all_of(places_, [](const Entry& entry) {
    const Place& place = entry.second;
    return place.waiters.empty() &&
           (place.gate == Gate::kOut || (place.gate == Gate::kOpen && place.ready_at));
  });
}

Rota::Orders Rota::decide(const std::map<std::string, Sighting>& seen, Time now) {
  Orders orders;
  const Entry* newcomer = nullptr;
  for (Entry& entry : places_) {
    auto& [name, place] = entry;
    place.seen = seen.contains(name) ? seen.at(name) : Sighting();
    const Presence presence = place.seen.presence;
    if (place.gate == Gate::kOut) continue;
    // Were the wait for dies part of a load, each turn would be several times the one before.
    const bool awaits_dies = presence == Presence::kLacksRoom ||
                             (presence == Presence::kArriving && place.seen.dies.none());
    if (awaits_dies && !place.ready_at) place.loading_since = now;
    // The requests for a model that has failed go in too, to be told so.
    if (!place.ready_at && (presence == Presence::kServing || presence == Presence::kFailed)) {
      place.gate = Gate::kOpen;
      place.ready_at = place.used_at = now;
    }
    if (presence == Presence::kLacksRoom &&
        (place.gate != Gate::kCalled || place.waiters.empty())) {
      place.gate = Gate::kOut;
      orders.evict.push_back(name);
    }
    if (place.gate == Gate::kCalled) newcomer = &entry;
  }

  const bool needs_room =
      newcomer != nullptr &&
      (newcomer->second.seen.presence == Presence::kLacksRoom || newcomer->second.seen.dies.none());
  if (newcomer == nullptr) {
    call_next(now, orders);
  } else if (newcomer->second.seen.presence == Presence::kLacksRoom) {
    make_room(*newcomer, now, orders);
  }
  for (auto& [name, place] : places_) {
    if (place.gate == Gate::kClosing && !needs_room) place.gate = Gate::kOpen;
    if (place.gate != Gate::kOpen || !place.ready_at) continue;
    place.requests += place.waiters.size();
    for (const Waiter waiter : std::exchange(place.waiters, {})) {
      orders.admit.emplace_back(name, waiter);
    }
  }
  return orders;
}

void Rota::call_next(Time now, Orders& orders) {
  Entry* first = nullptr;
  for (Entry& entry : places_) {
    const Place& place = entry.second;
    if (place.gate != Gate::kOut || place.waiters.empty()) continue;
    if (first == nullptr || *place.waiters.begin() < *first->second.waiters.begin()) first = &entry;
  }
  if (first == nullptr || first->second.seen.presence != Presence::kAbsent) return;
  add_resident(first->first, now);
  first->second.gate = Gate::kCalled;
  orders.load = first->first;
}

void Rota::make_room(const Entry& newcomer, Time now, Orders& orders) {
  std::vector<Entry*> in_the_way;
  bool is_any_arriving = false;
  for (Entry& entry : places_) {
    const Place& place = entry.second;
    if (&entry == &newcomer || (place.seen.dies & newcomer.second.seen.dies).none()) continue;
    // What it frees may be enough.
    if (place.gate == Gate::kOut || place.seen.presence == Presence::kLeaving) return;
    if (place.ready_at) in_the_way.push_back(&entry);
    is_any_arriving = is_any_arriving || !place.ready_at;
  }
  if (in_the_way.empty() && !is_any_arriving) orders.give_up = newcomer.first;
  // One of the other kind only takes memory, so it goes last.
  const auto is_other_kind = [&](const Entry* entry) {
    return entry->second.seen.is_guest != newcomer.second.seen.is_guest;
  };
  if (!std::ranges::all_of(in_the_way, is_other_kind)) std::erase_if(in_the_way, is_other_kind);
  std::ranges::sort(in_the_way, {}, [](const Entry* entry) { return entry->second.used_at; });
  for (Entry* entry : in_the_way) {
    // Its waiters are about to go in.
    const bool is_wanted = entry->second.gate == Gate::kOpen && !entry->second.waiters.empty();
    if (is_wanted || !entry->second.may_leave(now)) continue;
    entry->second.gate = Gate::kOut;
    return orders.evict.push_back(entry->first);
  }
  const auto is_closing = [](const Entry* entry) { return entry->second.gate == Gate::kClosing; };
  if (std::ranges::any_of(in_the_way, is_closing)) return;
  for (Entry* entry : in_the_way) {
    if (!entry->second.has_had_turn(now)) continue;
    entry->second.gate = Gate::kClosing;
    return;
  }
}

}  // namespace diemux::service
