#include "daemon/owner/arbiter.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "daemon/protocol/slot_policy.h"

namespace diemux::owner {

using protocol::die_at;
using protocol::SlotEvent;

Arbiter::Arbiter(barswap::Slot& slot, Workers& workers, protocol::Bulletin& bulletin)
    : slot_(slot), workers_(workers), bulletin_(bulletin) {
  bulletin_.holder = slot_.holder().value_or(protocol::kNobody);
}

void Arbiter::add(std::uint32_t place) {
  // Without a slot the server talks to the worker directly, so its first call goes unseen.
  tenants_[place] = {.present = true, .touched = !slot_.exclusive()};
  if (slot_.exclusive()) pause(place);
}

void Arbiter::request(const protocol::VisitRequest& request) {
  if (request.kind == protocol::VisitRequest::Kind::kRetire) return retire(request.die);
  Tenant& tenant = tenants_[request.die];
  if (!slot_.exclusive() || !tenant.present || tenant.retiring) return;
  if (request.kind == protocol::VisitRequest::Kind::kExpect) {
    expected_ = request.die;
    return;
  }
  // An earlier visit may have found these calls already.
  if (protocol::reached(tenant.calls_made, request.calls)) return;
  expected_.reset();
  const Time now = workers_.now();
  const protocol::Duration patience = std::chrono::milliseconds(request.patience_ms);
  if (!tenant.has_calls()) {
    tenant.since = now;
    tenant.urgency = 0;
    tenant.patience = {};
  }
  tenant.calls_sent = request.calls;
  tenant.urgency = std::max(tenant.urgency, request.urgency);
  tenant.patience = std::max(tenant.patience, patience);
  if (visit_ && visit_->place == request.die) {
    visit_->deadline = std::max(visit_->deadline, now + patience);
  }
}

bool Arbiter::release(std::uint32_t place, std::uint32_t calls) {
  if (!visit_ || visit_->place != place) return false;
  tenants_[place].calls_made = calls;
  tenants_[place].since = workers_.now();
  end_visit();
  return true;
}

void Arbiter::lose(std::uint32_t place, const std::string& cause, Loss loss) {
  if (!tenants_[place].present) return;
  workers_.report_lost(place, loss, cause);
  retire(place);
  if (visit_ && visit_->place == place) end(place, false);
}

void Arbiter::retire(std::uint32_t place) {
  if (!tenants_[place].present || tenants_[place].retiring) return;
  tenants_[place].retiring = true;
  tenants_[place].since = workers_.now();
  if (visit_ && visit_->place == place) {
    visit_->deadline = std::min(visit_->deadline, workers_.now() + kLastVisit);
  }
}

Time Arbiter::advance() {
  if (visit_ && workers_.now() >= visit_->deadline) {
    lose(visit_->place,
         fmt::format("it hung: its worker kept the slot for {:.0f} s. Check the card's cooling "
                     "and power, and run `diemux doctor`",
                     protocol::seconds(workers_.now() - visit_->start)),
         Loss::kUnusable);
  }
  while (!visit_) {
    const std::optional<std::uint32_t> place = choose();
    if (!place) break;
    serve(*place);
  }
  if (visit_) return visit_->deadline;
  if (const auto place = std::exchange(expected_, std::nullopt);
      place && tenants_[*place].present) {
    move_slot(*place);
  }
  return protocol::kNever;
}

std::optional<std::uint32_t> Arbiter::choose() const {
  std::array<protocol::SlotDemand, protocol::kMaxPlaces> demands;
  std::size_t count = 0;
  for (std::uint32_t place = 0; place < tenants_.size(); ++place) {
    const Tenant& tenant = tenants_[place];
    if (!tenant.present || !(tenant.retiring || tenant.has_calls())) continue;
    demands[count++] = {place, tenant.retiring ? 0 : tenant.urgency, tenant.since};
  }
  return protocol::next_holder({demands.data(), count}, slot_.holder(), workers_.now());
}

void Arbiter::serve(std::uint32_t place) {
  Tenant& tenant = tenants_[place];
  const bool needs_slot = slot_.exclusive() && (tenant.touched || !tenant.retiring);
  if (needs_slot) move_slot(place);
  if (!tenant.present) return;
  if (tenant.retiring) return end(place, true);
  try {
    tenant.touched = true;
    tenant.paused = false;
    workers_.grant(place);
    const Time now = workers_.now();
    visit_ = {place, now, now + tenant.patience};
  } catch (const std::exception& error) {
    workers_.report_lost(place, Loss::kUnusable, error.what());
    end(place, false);
  }
}

// Afterwards its die holds the slot, or the place has no worker any more.
void Arbiter::move_slot(std::uint32_t place) {
  const std::uint32_t die = die_at(place);
  if (slot_.holder() == die) return;
  const Time start = workers_.now();
  if (const std::optional<std::uint32_t> holder = slot_.holder()) {
    pause(*holder);
    pause(protocol::neighbour_of(*holder));
  }
  if (!pinned_reason_.empty()) return;
  bulletin_.holder = protocol::kNobody;
  try {
    slot_.acquire(die);
  } catch (const barswap::SlotError& error) {
    bulletin_.holder = slot_.holder().value_or(protocol::kNobody);
    if (tenants_[place].touched) return abandon(place, error.what());
    workers_.report_lost(place, Loss::kUnusable, error.what());
    return end(place, false);
  }
  bulletin_.holder = die;
  const Time now = workers_.now();
  const std::int64_t ns = (now - start).count();
  bulletin_.swap_ns += ns;
  bulletin_.longest_swap_ns = std::max(bulletin_.longest_swap_ns.load(), ns);
  ++bulletin_.dies[die].swaps;
  ++bulletin_.swaps;
  record(SlotEvent::Kind::kSwap, place, start, now);
}

void Arbiter::pause(std::uint32_t place) {
  if (!tenants_[place].present || tenants_[place].paused) return;
  tenants_[place].paused = workers_.pause(place);
  if (tenants_[place].paused) return;
  workers_.report_lost(place, Loss::kUnusable, "its worker could not be paused, so it was killed");
  end(place, false);
}

void Arbiter::end(std::uint32_t place, bool ask_first) {
  if (visit_ && visit_->place == place) end_visit();
  const Time start = workers_.now();
  const bool ended = workers_.end(place, ask_first);
  const bool in_slot = slot_.exclusive() && tenants_[place].touched;
  if (in_slot) record(SlotEvent::Kind::kVisit, place, start, workers_.now());
  if (ended) {
    tenants_[place] = {};
    return;
  }
  abandon(place, "its worker is stuck in the driver and cannot be killed; reboot to use it again");
  if (!in_slot) return;
  pinned_reason_ = fmt::format(
      "the worker of die {} is stuck in the driver and cannot be killed, so the slot cannot move "
      "safely. Reboot, then run `diemux doctor`",
      die_at(place));
  for (std::uint32_t other = 0; other < tenants_.size(); ++other) {
    if (tenants_[other].present) abandon(other, pinned_reason_);
  }
}

void Arbiter::abandon(std::uint32_t place, const std::string& cause) {
  workers_.report_lost(place, Loss::kUnusable, cause);
  workers_.abandon(place);
  tenants_[place] = {};
}

void Arbiter::end_visit() {
  record(SlotEvent::Kind::kVisit, visit_->place, visit_->start, workers_.now());
  visit_.reset();
}

void Arbiter::record(SlotEvent::Kind kind, std::uint32_t place, Time start, Time end) {
  const std::uint64_t count = bulletin_.event_count;
  bulletin_.events[count % bulletin_.events.size()] = {kind, die_at(place), protocol::to_ns(start),
                                                       protocol::to_ns(end)};
  bulletin_.event_count = count + 1;
}

}  // namespace diemux::owner
