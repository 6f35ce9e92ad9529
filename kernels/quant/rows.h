#pragma once

// Rows of weights as a GGUF file stores them. Each call takes any whole number of blocks, at any
// alignment, and throws std::invalid_argument if the sizes disagree.

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/quant/type.h"

namespace diemux::kernels {

void dequantize_row(QuantType type, std::span<const std::byte> blocks, std::span<float> values);

// For F32, F16, BF16 and Q8_0.
void quantize_row(QuantType type, std::span<const float> values, std::span<std::byte> blocks);

// Valid blocks whose weights have a mean near 0 and about that standard deviation, which should lie
// between 1e-3 and 100: the scales are F16. The same arguments give the same bytes.
void fill_random_blocks(QuantType type, std::uint64_t seed, float deviation,
                        std::span<std::byte> blocks);

}  // namespace diemux::kernels
