#pragma once

// Which die gets the slot next. Pure: the owner and the modelled rigs run the same code.

#include <cstdint>
#include <optional>
#include <span>

#include "daemon/protocol/clock.h"

namespace diemux::protocol {

inline constexpr std::uint32_t kMaxUrgency = 1024;

// Assumed, never measured on a K80: a swap, and the host's time to notice a step and launch it.
inline constexpr std::uint32_t kModelledSwapUs = 1200;
inline constexpr std::uint32_t kModelledVisitUs = 200;

// A die that has waited this long goes before all that have waited less, whatever their urgency.
inline constexpr Duration kSlotPatience = std::chrono::milliseconds(50);

struct SlotDemand {
  std::uint32_t die = 0;
  std::uint32_t urgency = 0;  // How much a visit unblocks: see pipeline::Flow::urgency().
  Time since;
};

// The die that has outwaited kSlotPatience longest; else the most urgent. Ties go to the holder,
// which needs no swap, then to the longest wait. Nothing if there is no demand.
std::optional<std::uint32_t> next_holder(std::span<const SlotDemand> demands,
                                         std::optional<std::uint32_t> holder, Time now);

}  // namespace diemux::protocol
