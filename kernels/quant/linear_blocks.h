#pragma once

// The types whose weights are floats, or evenly spaced codes.

#include "kernels/quant/block.h"

namespace diemux::kernels::block {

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

// A sign for each weight.
template <>
struct Block<QuantType::kQ1_0> {
  static constexpr int kScaleAt = 0;
  static void decode(In in, Out out) {
    const float scale = load_half(in);
    for_each<128>([&](int i) { out[i] = (in[2 + i / 8] >> (i % 8) & 1) != 0 ? scale : -scale; });
  }
};

}  // namespace diemux::kernels::block
