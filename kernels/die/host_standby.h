#pragma once

// The waiting of a die that is played by host threads.

#include <cstddef>
#include <cstdint>

#include "kernels/ops/standby.h"
#include "kernels/ops/step.h"

namespace diemux::kernels {

// Sleeps until step `number` may run at `stage`. False if the order has ended instead.
bool await_step(std::byte* ring, const RingLayout& layout, std::uint32_t stage,
                std::uint32_t number, const StandbyOrder& order);

}  // namespace diemux::kernels
