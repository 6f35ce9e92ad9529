#pragma once

// Gives each context of this process its own few multiprocessors of one large GPU, so that several
// dies really run at once there. It needs a driver for CUDA 12.5, and changes no setting of the
// card.
//
// The program must be linked with --wrap=dlsym, through which it takes over cuCtxCreate.

#include <cstdint>

namespace diemux::kernels {

inline constexpr std::uint32_t kSliceMultiprocessors = 8;

// Before the driver is loaded.
void prepare_driver_for_slices();

}  // namespace diemux::kernels
