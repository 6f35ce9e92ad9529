#pragma once

#include "kernels/cuda/device/math.cuh"
#include "kernels/ops/row_functions.h"

namespace diemux::kernels::cuda {

// The normal distribution's, within 1e-7: formula 7.1.26 of Abramowitz and Stegun.
DEVICE float probability_below(float x) {
  const float t = divide(1, fused(0.231641888F, __builtin_fabsf(x), 1));
  float series = fused(t, 1.061405429F, -1.453152027F);
  series = fused(t, series, 1.421413741F);
  series = fused(t, series, -0.284496736F);
  series = fused(t, series, 0.254829592F);
  const float tail = 0.5F * t * series * exponential(-0.5F * x * x);
  return x > 0 ? 1 - tail : tail;
}

// Unlike the hardware's minimum, it keeps a NaN.
DEVICE float at_most(float x, float limit) {
  return x > limit ? limit : x;
}

DEVICE float activate(Activation activation, float gate, float up) {
  if (activation == Activation::kErfGelu) return gate * probability_below(gate) * up;
  float slope = 1;
  if (activation == Activation::kTanhGelu) slope = fused(gate * gate, 0.071354816F, 1.595769122F);
  if (activation == Activation::kClampedSilu) {
    slope = kClampedSlope;
    gate = at_most(gate, kClampLimit);
    up = 1 - at_most(-at_most(up, kClampLimit), kClampLimit);
  }
  return gate * sigmoid(slope * gate) * up;
}

}  // namespace diemux::kernels::cuda
