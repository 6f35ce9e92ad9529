#pragma once

// The angles by which attention turns its queries and keys, with any scaling for a longer context.

#include "model/arch/builder.h"

namespace diemux::arch {

struct RopeStyle {
  bool is_local = false;           // With the window layers' own base, and no scaling.
  bool rounds_yarn_bounds = true;  // Unless the file says.
};

// For each pair, in radians a position.
kernels::TensorId rope_frequencies(Builder& builder, std::uint32_t rotary_size, RopeStyle style);

// What YaRN multiplies the turned dimensions' share of a score by. Otherwise 1.
float rope_score_factor(const Keys& keys, RopeStyle style);

}  // namespace diemux::arch
