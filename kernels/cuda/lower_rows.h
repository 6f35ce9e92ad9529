#pragma once

// The launches that work on a row's values, with no matrix. Both kinds of row take the same.

#include "kernels/cuda/lower.h"

namespace diemux::kernels::cuda {

Launch lower_rows(const LoadedProgram& loaded, std::uint32_t rows, const Route& route);
Launch lower_rows(const LoadedProgram& loaded, std::uint32_t rows, const Rescale& rescale);
Launch lower_rows(const LoadedProgram& loaded, std::uint32_t rows, const Activate& activate);
Launch lower_rows(const LoadedProgram& loaded, std::uint32_t rows, const AddPlace& place);
Launch cap_logits(const LoadedProgram& loaded, std::uint32_t rows, const Predict& predict,
                  float* logits);

// These two follow launches that have chosen the experts.
Launch activate_experts(const LoadedProgram& loaded, std::uint32_t rows, const Experts& experts);
Launch add_expert_biases(const LoadedProgram& loaded, std::uint32_t rows, const Experts& experts);

}  // namespace diemux::kernels::cuda
