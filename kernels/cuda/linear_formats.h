#pragma once

// The types whose weights are floats, or evenly spaced codes.

#include "kernels/cuda/format.h"

namespace diemux::kernels::cuda::format {

// A field masked where it lies, within the low 24 bits of a word, is a float proportional to its
// value: a denormal, or the first binade above. So a weight costs one AND and one FMA, and the
// activation carries the power of two. The top byte of each word needs one shift.
template <int Bits>
struct Linear : Fields<Bits> {
  // Activations are scaled by up to 2^100, so they must stay under 2^27.
  static constexpr int kSumExponent = -49;

  static DIEMUX_PORTABLE int shift(int bit) { return bit + Bits <= 24 ? 0 : Bits == 8 ? 24 : 16; }
  static DIEMUX_PORTABLE int term_exponent(int i) {
    const int bit = i * Bits % 32;
    return bit - shift(bit) - 149;
  }
  static DIEMUX_PORTABLE float field(Word word, Word next, int bit) {
    const Word window = shift(bit) == 0 ? word : funnel_right(word, next, shift(bit));
    if (bit == 24 && Bits == 8) return as_float(window);  // The shift left nothing else.
    return as_float(window & ((1U << Bits) - 1) << (bit - shift(bit)));
  }
  static DIEMUX_PORTABLE float term(const Word* words, int i, const Word* /*table*/) {
    const int index = i * Bits / 32;
    const bool straddles = 32 % Bits != 0 && index + 1 < Bits;
    return field(words[index], straddles ? words[index + 1] : 0, i * Bits % 32);
  }
};

template <int Bits>
struct Unscaled : Fields<Bits> {
  static constexpr int kUnitScaleBytes = 0;
  static DIEMUX_PORTABLE Word code(Bytes block, int /*unit*/, int i) {
    return Bits == 32 ? read32(block + 4 * i) : read16(block + 2 * i);
  }
  static DIEMUX_PORTABLE Affine affine(Word, Word, int) { return {1, 0}; }
};

struct F32 : Unscaled<32> {
  static DIEMUX_PORTABLE float term(const Word* words, int i, const Word*) {
    return as_float(words[i]);
  }
};

struct F16 : Unscaled<16> {
  static DIEMUX_PORTABLE float term(const Word* words, int i, const Word*) {
    return from_half(words[i / 2] >> (i % 2 * 16));
  }
};

struct BF16 : Unscaled<16> {
  static DIEMUX_PORTABLE float term(const Word* words, int i, const Word*) {
    return as_float(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xFFFF0000U);
  }
};

struct Q8_0 : Linear<8> {
  static constexpr float kZero = 128;
  static DIEMUX_PORTABLE Word code(Bytes block, int, int i) { return block[2 + i] ^ 0x80U; }
};

struct Q4_0 : Linear<4> {
  static constexpr float kZero = 8;
  static DIEMUX_PORTABLE Word code(Bytes block, int, int i) { return nibble(block + 2, i); }
};

struct Q5_0 : Linear<5> {
  static constexpr float kZero = 16;
  static DIEMUX_PORTABLE Word code(Bytes block, int, int i) {
    return nibble(block + 6, i) | (read32(block + 2) >> i & 1) << 4;
  }
};

template <int Bits>
struct WithMinimum : Linear<Bits> {
  static constexpr int kUnitScaleBytes = 4;
  static constexpr bool kHasOffset = true;
  static DIEMUX_PORTABLE Word unit_scales(Bytes block, int) { return read32(block); }
  static DIEMUX_PORTABLE Affine affine(Word scales, Word, int) {
    return {from_half(scales), from_half(scales >> 16)};
  }
};

struct Q4_1 : WithMinimum<4> {
  static DIEMUX_PORTABLE Word code(Bytes block, int, int i) { return nibble(block + 4, i); }
};

struct Q5_1 : WithMinimum<5> {
  static DIEMUX_PORTABLE Word code(Bytes block, int, int i) {
    return nibble(block + 8, i) | (read32(block + 4) >> i & 1) << 4;
  }
};

// Each unit's six-bit scale and minimum get a byte each.
template <int Bits>
struct KWithMinimum : Linear<Bits> {
  static constexpr int kBlockScaleBytes = 4;
  static constexpr bool kHasOffset = true;
  static DIEMUX_PORTABLE Word block_scales(Bytes block) { return read32(block); }
  static DIEMUX_PORTABLE Word unit_scales(Bytes block, int unit) {
    const Bytes packed = block + 4 + unit % 4;
    if (unit < 4) return (packed[0] & 63) | (packed[4] & 63) << 8;
    return (packed[8] & 15) | packed[0] >> 6 << 4 | (packed[8] >> 4 | packed[4] >> 6 << 4) << 8;
  }
  static DIEMUX_PORTABLE Affine affine(Word unit, Word block, int) {
    return {from_half(block) * small_field(unit, 0, 63),
            -from_half(block >> 16) * small_field(unit, 8, 63)};
  }
  static DIEMUX_PORTABLE Word low_bits(Bytes bytes, int unit, int i) {
    return bytes[unit / 2 * 32 + i] >> (unit % 2 * 4) & 15;
  }
};

struct Q4_K : KWithMinimum<4> {
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int i) {
    return low_bits(block + 16, unit, i);
  }
};

struct Q5_K : KWithMinimum<5> {
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int i) {
    return low_bits(block + 48, unit, i) | (block[16 + i] >> unit & 1) << 4;
  }
};

struct Q2_K : Linear<2> {
  static constexpr int kBlockScaleBytes = 4;
  static constexpr int kParts = 2;
  static constexpr bool kHasOffset = true;
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int i) {
    return crumb(block + 16, unit, i);
  }
  static DIEMUX_PORTABLE Word unit_scales(Bytes block, int unit) {
    return read16(block + 2 * unit);
  }
  static DIEMUX_PORTABLE Word block_scales(Bytes block) { return read32(block + 80); }
  static DIEMUX_PORTABLE Affine affine(Word unit, Word block, int part) {
    return {from_half(block) * small_field(unit, 8 * part, 15),
            -from_half(block >> 16) * small_field(unit, 8 * part + 4, 15)};
  }
};

// Each half unit has a signed scale, kept in a byte with `ScaleZero` added.
template <int Bits, int ScaleZero>
struct KSymmetric : Linear<Bits> {
  static constexpr int kBlockScaleBytes = 2;
  static constexpr int kParts = 2;
  static constexpr float kZero = 1 << (Bits - 1);
  static DIEMUX_PORTABLE Affine affine(Word unit, Word block, int part) {
    return {from_half(block) * small_field(unit, 8 * part, 255, ScaleZero), 0};
  }
};

struct Q3_K : KSymmetric<3, 32> {
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int i) {
    return crumb(block + 32, unit, i) | (block[i] >> unit & 1) << 2;
  }
  static DIEMUX_PORTABLE Word part_scale(Bytes packed, int part) {
    return (packed[part % 8] >> (part / 8 * 4) & 15) | (packed[8 + part % 4] >> (part / 4 * 2) & 3)
                                                           << 4;
  }
  static DIEMUX_PORTABLE Word unit_scales(Bytes block, int unit) {
    return part_scale(block + 96, 2 * unit) | part_scale(block + 96, 2 * unit + 1) << 8;
  }
  static DIEMUX_PORTABLE Word block_scales(Bytes block) { return read16(block + 108); }
};

struct Q6_K : KSymmetric<6, 128> {
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int i) {
    const Word low = block[unit / 4 * 64 + unit % 2 * 32 + i] >> (unit % 4 / 2 * 4) & 15;
    return low | crumb(block + 128, unit, i) << 4;
  }
  static DIEMUX_PORTABLE Word unit_scales(Bytes block, int unit) {
    return read16(block + 192 + 2 * unit) ^ 0x8080U;
  }
  static DIEMUX_PORTABLE Word block_scales(Bytes block) { return read16(block + 208); }
};

// Each of a block's four units gets a copy of its scale.
struct Q1_0 : Linear<1> {
  static constexpr int kFileUnits = 4;
  static constexpr float kZero = 0.5F;
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int i) {
    return block[2 + 4 * unit + i / 8] >> (i % 8) & 1;
  }
  static DIEMUX_PORTABLE Affine affine(Word scales, Word, int) {
    return {2 * from_half(scales), 0};
  }
};

}  // namespace diemux::kernels::cuda::format
