#include "daemon/protocol/slot_policy.h"

#include <algorithm>
#include <tuple>

namespace diemux::protocol {

std::optional<std::uint32_t> next_holder(std::span<const SlotDemand> demands,
                                         std::optional<std::uint32_t> holder, Time now) {
  if (demands.empty()) return std::nullopt;
  const auto rank = [&](const SlotDemand& demand) {
    const Duration waited = now - demand.since;
    const Duration overdue = std::max(waited - kSlotPatience, Duration(0));
    return std::tuple(overdue, demand.urgency, holder == demand.die, waited);
  };
  const auto lower = [&](const SlotDemand& a, const SlotDemand& b) { return rank(a) < rank(b); };
  return std::max_element(demands.begin(), demands.end(), lower)->die;
}

}  // namespace diemux::protocol
