#pragma once

// The meaning of each type's block. A new type is a line in type.h and a Block here.
//
// Every Block has decode(). A quantized one also says where its F16 scale lies, and one with an F16
// offset where that lies and which multiple of the scale centres random codes on zero.
// The code is inline so that the CPU backend can compile it for each instruction set.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>

#include "kernels/quant/half.h"
#include "kernels/quant/tables.h"
#include "kernels/quant/type.h"

namespace diemux::kernels {
namespace block {

using In = const std::uint8_t* __restrict;
using Out = float* __restrict;

template <typename T>
T load(const std::uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

inline float load_half(const std::uint8_t* bytes) {
  return half_to_float(load<std::uint16_t>(bytes));
}

// Calls body(i) for i below kCount. Left to itself, GCC unrolls so short a loop, and then fails to
// vectorize it.
template <int kCount, typename Body>
void for_each(Body body) {
#pragma GCC ivdep
#pragma GCC unroll 1
  for (int i = 0; i < kCount; ++i) body(i);
}

// 16 bytes hold 32 codes: the first 16 in the low nibbles, the rest in the high ones.
template <typename Weight>
void decode_nibbles(In codes, Out out, Weight weight) {
  for_each<16>([&](int i) { out[i] = weight(codes[i] & 15, i); });
  for_each<16>([&](int i) { out[i + 16] = weight(codes[i] >> 4, i + 16); });
}

// Q2_K and Q3_K: the 2-bit code of weight `i` of the `group`th 16.
inline int two_bit_code(In codes, int group, int i) {
  return (codes[group / 8 * 32 + group % 2 * 16 + i] >> (group % 8 / 2 * 2)) & 3;
}

// Q4_K and Q5_K: eight groups of 32 weights, each with a 6-bit scale and a 6-bit minimum.
template <typename HighBit>
void decode_k_nibbles(In in, In codes, Out out, HighBit high_bit) {
  const In packed = in + 4;
  const float unit = load_half(in);
  const float minimum_unit = load_half(in + 2);
  for (int group = 0; group < 8; ++group) {
    const int scale_code =
        group < 4 ? packed[group] & 63 : (packed[group + 4] & 15) | (packed[group - 4] >> 6 << 4);
    const int minimum_code =
        group < 4 ? packed[group + 4] & 63 : (packed[group + 4] >> 4) | (packed[group] >> 6 << 4);
    const float scale = unit * scale_code;
    const float minimum = minimum_unit * minimum_code;
    for_each<32>([&](int i) {
      const int low = (codes[group / 2 * 32 + i] >> (group % 2 * 4)) & 15;
      out[group * 32 + i] = scale * (low | high_bit(group, i) << 4) - minimum;
    });
  }
}

template <QuantType>
struct Block;

template <>
struct Block<QuantType::kF32> {
  static void decode(In in, Out out) { *out = load<float>(in); }
};

template <>
struct Block<QuantType::kF16> {
  static void decode(In in, Out out) { *out = load_half(in); }
};

template <>
struct Block<QuantType::kBF16> {
  static void decode(In in, Out out) { *out = bfloat_to_float(load<std::uint16_t>(in)); }
};

template <>
struct Block<QuantType::kQ8_0> {
  static constexpr int kScaleAt = 0;
  static void decode(In in, Out out) {
    const float scale = load_half(in);
    for_each<32>([&](int i) { out[i] = scale * static_cast<std::int8_t>(in[2 + i]); });
  }
};

template <>
struct Block<QuantType::kQ4_0> {
  static constexpr int kScaleAt = 0;
  static void decode(In in, Out out) {
    const float scale = load_half(in);
    decode_nibbles(in + 2, out, [=](int code, int) { return scale * (code - 8); });
  }
};

template <>
struct Block<QuantType::kQ4_1> {
  static constexpr int kScaleAt = 0;
  static constexpr int kOffsetAt = 2;
  static constexpr float kCentringOffset = -7.5F;
  static void decode(In in, Out out) {
    const float scale = load_half(in);
    const float offset = load_half(in + kOffsetAt);
    decode_nibbles(in + 4, out, [=](int code, int) { return scale * code + offset; });
  }
};

template <>
struct Block<QuantType::kQ5_0> {
  static constexpr int kScaleAt = 0;
  static void decode(In in, Out out) {
    const float scale = load_half(in);
    const auto high = load<std::uint32_t>(in + 2);
    decode_nibbles(in + 6, out, [=](int code, int i) {
      return scale * ((code | static_cast<int>(high >> i & 1) << 4) - 16);
    });
  }
};

template <>
struct Block<QuantType::kQ5_1> {
  static constexpr int kScaleAt = 0;
  static constexpr int kOffsetAt = 2;
  static constexpr float kCentringOffset = -15.5F;
  static void decode(In in, Out out) {
    const float scale = load_half(in);
    const float offset = load_half(in + kOffsetAt);
    const auto high = load<std::uint32_t>(in + 4);
    decode_nibbles(in + 8, out, [=](int code, int i) {
      return scale * (code | static_cast<int>(high >> i & 1) << 4) + offset;
    });
  }
};

// 16 bytes of 4-bit scales and minima, then the codes.
template <>
struct Block<QuantType::kQ2_K> {
  static constexpr int kScaleAt = 80;
  static constexpr int kOffsetAt = 82;
  static constexpr float kCentringOffset = 1.5F;
  static void decode(In in, Out out) {
    const float unit = load_half(in + kScaleAt);
    const float minimum_unit = load_half(in + kOffsetAt);
    for (int group = 0; group < 16; ++group) {
      const float scale = unit * (in[group] & 15);
      const float minimum = minimum_unit * (in[group] >> 4);
      for_each<16>(
          [&](int i) { out[group * 16 + i] = scale * two_bit_code(in + 16, group, i) - minimum; });
    }
  }
};

// 32 bytes of third bits, 64 of 2-bit codes, then sixteen 6-bit scales.
template <>
struct Block<QuantType::kQ3_K> {
  static constexpr int kScaleAt = 108;
  static void decode(In in, Out out) {
    const float unit = load_half(in + kScaleAt);
    for (int group = 0; group < 16; ++group) {
      const int scale_low = (in[96 + group % 8] >> (group / 8 * 4)) & 15;
      const int scale_high = (in[104 + group % 4] >> (group / 4 * 2)) & 3;
      const float scale = unit * ((scale_low | scale_high << 4) - 32);
      for_each<16>([&](int i) {
        const int high = (in[group % 2 * 16 + i] >> (group / 2)) & 1;
        out[group * 16 + i] = scale * ((two_bit_code(in + 32, group, i) | high << 2) - 4);
      });
    }
  }
};

template <>
struct Block<QuantType::kQ4_K> {
  static constexpr int kScaleAt = 0;
  static constexpr int kOffsetAt = 2;
  static constexpr float kCentringOffset = 7.5F;
  static void decode(In in, Out out) {
    decode_k_nibbles(in, in + 16, out, [](int, int) { return 0; });
  }
};

template <>
struct Block<QuantType::kQ5_K> {
  static constexpr int kScaleAt = 0;
  static constexpr int kOffsetAt = 2;
  static constexpr float kCentringOffset = 15.5F;
  static void decode(In in, Out out) {
    decode_k_nibbles(in, in + 48, out, [in](int group, int i) { return in[16 + i] >> group & 1; });
  }
};

// 128 bytes of low nibbles, 64 of high bit pairs, then sixteen signed scales.
template <>
struct Block<QuantType::kQ6_K> {
  static constexpr int kScaleAt = 208;
  static void decode(In in, Out out) {
    const float unit = load_half(in + kScaleAt);
    for (int group = 0; group < 16; ++group) {
      const float scale = unit * static_cast<std::int8_t>(in[192 + group]);
      for_each<16>([&](int i) {
        const int low = (in[group / 8 * 64 + group % 4 * 16 + i] >> (group % 8 / 4 * 4)) & 15;
        out[group * 16 + i] = scale * ((low | two_bit_code(in + 128, group, i) << 4) - 32);
      });
    }
  }
};

// 64 grid indices, then a word for each 32 weights: four times seven signs, and a 4-bit scale.
template <>
struct Block<QuantType::kIQ3_XXS> {
  static constexpr int kScaleAt = 0;
  static void decode(In in, Out out) {
    const float unit = load_half(in);
    for (int eight = 0; eight < 32; ++eight) {
      const auto word = load<std::uint32_t>(in + 66 + eight / 4 * 4);
      const float scale = unit * (0.5F + static_cast<float>(word >> 28)) * 0.5F;
      std::uint32_t signs = (word >> (eight % 4 * 7)) & 127;
      signs |= __builtin_parity(signs) << 7;  // The eighth makes the count even.
      const std::uint32_t points[2] = {kIq3Grid[in[2 + eight * 2]], kIq3Grid[in[3 + eight * 2]]};
      const auto* magnitudes = reinterpret_cast<const std::uint8_t*>(points);
      for_each<8>([&](int i) {
        out[eight * 8 + i] = scale * (magnitudes[i] * (1 - 2 * static_cast<int>(signs >> i & 1)));
      });
    }
  }
};

template <>
struct Block<QuantType::kIQ4_NL> {
  static constexpr int kScaleAt = 0;
  static void decode(In in, Out out) {
    const float scale = load_half(in);
    decode_nibbles(in + 2, out, [=](int code, int) { return scale * kIq4Levels[code]; });
  }
};

// The high bit pairs of eight 6-bit scales, their low nibbles, then the codes.
template <>
struct Block<QuantType::kIQ4_XS> {
  static constexpr int kScaleAt = 0;
  static void decode(In in, Out out) {
    const float unit = load_half(in);
    for (int group = 0; group < 8; ++group) {
      const int scale_low = (in[4 + group / 2] >> (group % 2 * 4)) & 15;
      const int scale_high = (load<std::uint16_t>(in + 2) >> (group * 2)) & 3;
      const float scale = unit * ((scale_low | scale_high << 4) - 32);
      decode_nibbles(in + 8 + group * 16, out + group * 32,
                     [=](int code, int) { return scale * kIq4Levels[code]; });
    }
  }
};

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
