#pragma once

#include <cstdint>
#include <span>

#include "kernels/ops/sampling.h"

namespace diemux::kernels::cpu {

struct SampleInput {
  std::span<const float> logits;
  Sampling sampling;
  std::uint32_t position = 0;
  std::span<const Adjustment> adjustments;
  const std::uint32_t* mask = nullptr;
};

// Draws a token as sampling.h describes. `scratch` takes two values for each logit.
Prediction sample(const SampleInput& input, float* scratch);

}  // namespace diemux::kernels::cpu
