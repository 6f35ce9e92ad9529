#pragma once

#include "kernels/cpu/cpu_die.h"

namespace diemux::kernels::cpu {

// The best of a few runs, on all of the die's threads.
Ceilings measure_host(const Options& options);

}  // namespace diemux::kernels::cpu
