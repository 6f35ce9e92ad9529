#pragma once

// The angles by which attention turns its queries and keys, with any scaling for a longer context.

#include <vector>

#include "model/arch/builder.h"

namespace diemux::arch {

// For each pair, in radians a position.
std::vector<float> rope_frequencies(const Builder& builder, std::uint32_t rotary_size);

// What YaRN multiplies the turned dimensions' share of a score by. Otherwise 1.
float rope_score_factor(const Keys& keys);

}  // namespace diemux::arch
