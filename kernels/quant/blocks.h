#pragma once

// Finds a type's Block.

#include <cstddef>
#include <stdexcept>

#include "kernels/quant/linear_blocks.h"
#include "kernels/quant/table_blocks.h"

namespace diemux::kernels {
namespace block {

template <QuantType kType>
void decode_blocks(In in, Out out, std::size_t weights) {
  constexpr QuantInfo kInfo = quant_info(kType);
  for (std::size_t i = 0; i < weights / kInfo.block_weights; ++i) {
    Block<kType>::decode(in + i * kInfo.block_bytes, out + i * kInfo.block_weights);
  }
}

// Calls visitor.template operator()<type>().
template <std::size_t kIndex = 0, typename Visitor>
void with_type(QuantType type, Visitor visitor) {
  if constexpr (kIndex == kQuantTypes.size()) {
    throw std::invalid_argument("unknown weight type");
  } else if (type == kQuantTypes[kIndex].type) {
    visitor.template operator()<kQuantTypes[kIndex].type>();
  } else {
    with_type<kIndex + 1>(type, visitor);
  }
}

}  // namespace block

// dequantize_row without its checks.
inline void decode_weights(QuantType type, const std::byte* blocks, float* values,
                           std::size_t count) {
  block::with_type(type, [=]<QuantType kType>() {
    block::decode_blocks<kType>(reinterpret_cast<const std::uint8_t*>(blocks), values, count);
  });
}

}  // namespace diemux::kernels
