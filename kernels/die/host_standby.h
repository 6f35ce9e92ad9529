#pragma once

// The waiting of a die that is played by host threads.

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "kernels/ops/program.h"
#include "kernels/ops/standby.h"

namespace diemux::kernels {

// Between two looks at host memory.
void pause_after(std::chrono::steady_clock::duration waited);

// Sleeps until the program may run step `number`. False if the order has ended instead.
bool await_step(std::byte* ring, const RingLayout& layout, const Program& program,
                std::uint32_t number, const StandbyOrder& order);

}  // namespace diemux::kernels
