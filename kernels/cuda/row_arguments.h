#pragma once

// The arguments of the kernels that work on a row's values, with no matrix.

#include <cstdint>

#include "kernels/cuda/arguments.h"
#include "kernels/ops/row_functions.h"

namespace diemux::kernels::cuda {

inline constexpr std::uint32_t kMostRescaleThreads = 1024;

inline constexpr std::uint32_t kMostRescalings = 3;

struct Rescaling {
  const float* input;
  float* output;
  const float* weight;
  const float* bias;
  const float* addend;
  const float* scale;
  NormKind norm;
  float epsilon;
  float factor;
};

// One after another, with a block for each group of each row.
struct RescaleArgs {
  const StepState* step;
  std::uint32_t size;  // Of a group.
  std::uint32_t count;
  Rescaling rescalings[kMostRescalings];
};

// In the others, grid.y counts the rows and a thread has one value.

struct ActivateArgs {
  const StepState* step;
  float* gate;
  const float* up;
  Activation activation;
  std::uint32_t width;
  std::uint32_t up_width;
};

struct AddPlaceArgs {
  const StepState* step;
  const Row* rows;
  float* residual;
  const float* positions;
  const float* types;
  std::uint32_t width;
  std::uint32_t separator;
};

struct CapArgs {
  const StepState* step;
  float* logits;
  std::uint32_t width;
  float cap;
};

}  // namespace diemux::kernels::cuda
