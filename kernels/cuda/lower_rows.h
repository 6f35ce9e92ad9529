#pragma once

// The launches that work on a row's values, with no matrix. Both kinds of row take the same.

#include <span>

#include "kernels/cuda/lower.h"

namespace diemux::kernels::cuda {

Launch lower_rows(const LoadedProgram& loaded, std::uint32_t rows, const Route& route);
Launch lower_rows(const LoadedProgram& loaded, std::uint32_t rows, const Activate& activate);
Launch lower_rows(const LoadedProgram& loaded, std::uint32_t rows, const AddPlace& place);
// Cuts `operations`, which begin with a Rescale, to those that the launch does.
Launch lower_rescales(const LoadedProgram& loaded, std::uint32_t rows,
                      std::span<const Operation>& operations);
Launch cap_logits(const LoadedProgram& loaded, std::uint32_t rows, const Predict& predict,
                  float* logits);

// These two follow launches that have chosen the experts.
Launch activate_experts(const LoadedProgram& loaded, std::uint32_t rows, const Experts& experts);
Launch add_expert_biases(const LoadedProgram& loaded, std::uint32_t rows, const Experts& experts);

}  // namespace diemux::kernels::cuda
