#include "barswap/slot/slot.h"

#include <fmt/core.h>

#include <utility>

namespace diemux::barswap {

void Slot::acquire(std::uint32_t die) {
  if (die >= die_count_) {
    throw SlotError(fmt::format("there is no die {}: this rig has {}", die, die_count_));
  }
  if (holder_ == die) return;
  move(std::exchange(holder_, std::nullopt), die);
  holder_ = die;
}

void Slot::release() {
  if (holder_) move(std::exchange(holder_, std::nullopt), std::nullopt);
}

}  // namespace diemux::barswap
