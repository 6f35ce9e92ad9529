#pragma once

#include <vector>

#include "kernels/cuda/lower.h"

namespace diemux::kernels::cuda {

// For the Attention at `index` of the program's operations.
std::vector<Launch> lower_attention(const LoadedProgram& loaded, Bucket bucket, std::size_t index,
                                    bool only_stores);

}  // namespace diemux::kernels::cuda
