#pragma once

// The products of generated rows.

#include <span>
#include <vector>

#include "kernels/cuda/lower.h"

namespace diemux::kernels::cuda {

struct LoweredProducts {
  std::vector<Launch> launches;
  std::size_t operation_count;
};

// Lowers the first of `operations`, a Project or Experts, and the next ones that can share its
// launch.
LoweredProducts lower_decode(const LoadedProgram& loaded, Bucket bucket,
                             std::span<const Operation> operations);

// Logits come from the decode kernels for prompts too, since a prompt mostly wants one row of them.
Launch lower_head(const LoadedProgram& loaded, Bucket bucket, const Predict& predict,
                  float* logits);

}  // namespace diemux::kernels::cuda
