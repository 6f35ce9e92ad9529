#include "daemon/service/residency.h"

#include <algorithm>
#include <stdexcept>

namespace diemux::service {

using protocol::kMaxDies;
using rig::Roster;

bool Residency::is_usable(std::uint32_t die) const {
  return roster_[die].state == Roster::State::kUsable;
}

void Residency::set_enabled(std::uint32_t die, bool enabled) {
  roster_.set(die, enabled ? Roster::State::kUsable : Roster::State::kDisabled);
  ++version_;
}

protocol::Duration Residency::note(const rig::Failure& failure, protocol::Time now) {
  ++version_;
  return roster_.note(failure, now);
}

Residency::Tenant Residency::enter(bool queues) {
  ++last_tenant_;
  if (queues) queue_.push_back(last_tenant_);
  return last_tenant_;
}

bool Residency::must_wait(Tenant tenant) const {
  return std::ranges::count(queue_, tenant) > 0 && queue_.front() != tenant;
}

void Residency::leave_queue(Tenant tenant) {
  if (std::erase(queue_, tenant) > 0) ++version_;
}

void Residency::set_guest(Tenant tenant, bool is_guest) {
  if (held_by(tenant).any()) throw std::logic_error("a model would change its kind on its dies");
  guests_.erase(tenant);
  if (is_guest) guests_.insert(tenant);
}

DieBytes Residency::neighbours_of(Tenant tenant) const {
  DieBytes bytes{};
  for (std::uint32_t die = 0; die < kMaxDies; ++die) {
    bytes[die] = holders_[protocol::neighbour_of(place_of(tenant, die))].bytes;
  }
  return bytes;
}

DieSet Residency::vacant(bool for_guest) const {
  DieSet dies;
  for (std::uint32_t die = 0; die < kMaxDies; ++die) {
    dies[die] = holders_[protocol::place_on(die, for_guest)].tenant == 0 && is_usable(die);
  }
  return dies;
}

std::vector<std::uint32_t> Residency::held_by_others(Tenant tenant) const {
  std::vector<std::uint32_t> dies;
  for (std::uint32_t die = 0; die < kMaxDies; ++die) {
    const Tenant holder = holders_[place_of(tenant, die)].tenant;
    if (holder != 0 && holder != tenant) dies.push_back(die);
  }
  return dies;
}

DieSet Residency::held_by(Tenant tenant) const {
  DieSet dies;
  for (std::uint32_t die = 0; die < kMaxDies; ++die) {
    dies[die] = holders_[place_of(tenant, die)].tenant == tenant;
  }
  return dies;
}

void Residency::hold(Tenant tenant, DieSet dies, const DieBytes& bytes) {
  for (std::uint32_t die = 0; die < kMaxDies; ++die) {
    Holder& holder = holders_[place_of(tenant, die)];
    if (holder.tenant != 0 && holder.tenant != tenant) {
      if (dies[die]) throw std::logic_error("a die would have two models");
      continue;
    }
    const Holder wanted = dies[die] ? Holder{tenant, bytes[die]} : Holder{};
    if (std::exchange(holder, wanted) != wanted) ++version_;
  }
}

bool Residency::may_borrow(Tenant tenant) const {
  return askers_.empty() && std::ranges::count(queue_, tenant) == std::ssize(queue_);
}

void Residency::set_borrowing(Tenant tenant, bool borrows) {
  if (borrows ? borrowers_.insert(tenant).second : borrowers_.erase(tenant) > 0) ++version_;
}

DieSet Residency::held_by_borrowers(Tenant tenant) const {
  DieSet dies;
  for (const Tenant borrower : borrowers_) {
    if (borrower != tenant) dies |= held_by(borrower);
  }
  return dies;
}

void Residency::set_asking(Tenant tenant, bool asks) {
  if (asks ? askers_.insert(tenant).second : askers_.erase(tenant) > 0) ++version_;
}

bool Residency::is_asked(Tenant tenant) const {
  return borrowers_.contains(tenant) && askers_.size() > askers_.count(tenant);
}

}  // namespace diemux::service
