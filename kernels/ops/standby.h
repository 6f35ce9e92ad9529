#pragma once

// Steps that are launched before they exist, so that a reply goes on without visits.
//
// The host gives a die an order: some steps of one form. Each waits until the host permits its
// number and the stage before has finished it. The order ends when the host withdraws its permit,
// or when a step has waited too long. The steps that are left then compute nothing, and take no
// number.

#include <cstdint>

#include "kernels/ops/portable.h"

namespace diemux::kernels {

// The die's clock wraps after 4.29 s.
inline constexpr std::uint32_t kMaxStandbyPatienceMs = 4000;

struct StandbyOrder {
  std::uint32_t id = 0;  // Not 0, and not that of an order that has ended.
  std::uint32_t steps = 0;
  std::uint32_t patience_ms = 0;  // Of each step.
};

// Read and written whole.
struct alignas(8) Permit {
  std::uint32_t order = 0;
  std::uint32_t last_step = 0;
};

// One for each die, after the ring's mailboxes.
struct StandbyWords {
  alignas(64) Permit permit;              // From the host.
  alignas(64) std::uint32_t ended_order;  // From the die, after the marks of that order's steps.
};

enum class Wait : std::uint8_t { kGoesOn, kRun, kLeave };

// For step `number` of `order`. `has_arrived` if no stage before has it still.
DIEMUX_PORTABLE Wait judge_wait(Permit permit, std::uint32_t order, std::uint32_t number,
                                bool has_arrived) {
  if (permit.order != order) return Wait::kLeave;
  const bool is_permitted = static_cast<std::int32_t>(permit.last_step - number) >= 0;
  return is_permitted && has_arrived ? Wait::kRun : Wait::kGoesOn;
}

}  // namespace diemux::kernels
