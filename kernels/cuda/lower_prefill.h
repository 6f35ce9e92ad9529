#pragma once

// The products of prompt rows.

#include <vector>

#include "kernels/cuda/lower.h"

namespace diemux::kernels::cuda {

std::vector<Launch> lower_prefill(const LoadedProgram& loaded, std::uint32_t rows,
                                  const Project& project);
std::vector<Launch> lower_prefill(const LoadedProgram& loaded, std::uint32_t rows,
                                  const Experts& experts);
// Generated rows take these launches too.
std::vector<Launch> lower_prefill(const LoadedProgram& loaded, std::uint32_t rows,
                                  const ProjectHeads& project);

}  // namespace diemux::kernels::cuda
