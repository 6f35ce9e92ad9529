#pragma once

#include <vector>

#include "kernels/die/die.h"

namespace diemux::launch {

// The GPUs that CUDA offers, in address order. A child asks, because a
// process that has started the driver cannot fork workers. Only for boards that map every GPU.
std::vector<kernels::DieInfo> probe_gpus();

}  // namespace diemux::launch
