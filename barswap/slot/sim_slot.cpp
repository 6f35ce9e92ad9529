#include "barswap/slot/sim_slot.h"

#include <fmt/core.h>

#include <thread>

namespace diemux::barswap {

void SimSlot::move(std::optional<std::uint32_t> /*from*/, std::optional<std::uint32_t> to) {
  if (!to) return;
  std::this_thread::sleep_for(options_.swap_time);
  const auto& failure = options_.failure;
  if (failure && failure->die == *to && moves_to_faulty_die_++ >= failure->after) {
    throw SlotError(fmt::format(
        "the swap to die {} failed: its bridge window did not open (a simulated fault)", *to));
  }
}

}  // namespace diemux::barswap
