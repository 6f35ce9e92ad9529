#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "daemon/worker/executor.h"

namespace diemux::worker {

// Opens a simulated die in a child process, which goes on computing while the worker is paused, as
// a GPU would. The child dies with the worker, and its pid is left in `worker_queue`.
std::unique_ptr<kernels::Die> open_detached(const OpenDie& open, const call::Open& options,
                                            std::span<std::byte> memory, CallQueue& worker_queue,
                                            int owner_channel);

}  // namespace diemux::worker
