#pragma once

// The choices of function that operations.h offers, where kernels can read them too.

#include <cstdint>

namespace diemux::kernels {

// Each is a function of a gate g, times u.
enum class Activation : std::uint32_t {
  kSilu,
  kTanhGelu,
  kErfGelu,
  // g * sigmoid(kClampedSlope * g) * (u + 1), once g and |u| have been cut to kClampLimit.
  kClampedSilu,
};
inline constexpr float kClampLimit = 7;
inline constexpr float kClampedSlope = 1.702F;

enum class NormKind : std::uint32_t {
  kNoNorm,
  kRms,
  kLayer,  // The same, once the mean has been taken away.
};

enum class Gating : std::uint32_t { kSoftmax, kSigmoid };

}  // namespace diemux::kernels
