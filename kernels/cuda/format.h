#pragma once

// Each weight type as a GPU keeps it: how to take a GGUF block apart, and how to compute with the
// result. packing.h has the layout that the types share. A new type is a struct, and an entry in
// the list in formats.h; the build compiles its kernels.
//
// A type works on units of 32 consecutive weights of one row, and gives:
//   kWords, kUnitScaleBytes, kBlockScaleBytes   what a unit, and a block of 8 units, take
//   code(block, unit, i), unit_scales(), block_scales()   those bits, from a GGUF block
//   term(words, i)     weight i's level, times 2^term_exponent(i)
//   affine(..., part)  weight = scale * (level - kZero) + offset, for each of kParts equal parts;
//                      both are times 2^kFieldExponent in a type that has block scales.
//                      A type without unit scales gets the unit's last word in their place

#include <cstdint>

#include "kernels/cuda/float_bits.h"

namespace diemux::kernels::cuda::format {

using Bytes = const std::uint8_t*;
using Word = std::uint32_t;

struct Affine {
  float scale;
  float offset;
};

DIEMUX_PORTABLE Word read16(Bytes bytes) {
  return bytes[0] | Word{bytes[1]} << 8;
}
DIEMUX_PORTABLE Word read32(Bytes bytes) {
  return read16(bytes) | read16(bytes + 2) << 16;
}

// Weight i of 32 whose nibbles lie in 16 bytes, the first half in the low ones.
DIEMUX_PORTABLE Word nibble(Bytes bytes, int i) {
  return bytes[i % 16] >> (i / 16 * 4) & 15;
}

// Where the K types keep two bits of weight i: four units share 32 bytes.
DIEMUX_PORTABLE Word crumb(Bytes bytes, int unit, int i) {
  return bytes[unit / 4 * 32 + i] >> (unit % 4 * 2) & 3;
}

// A field of a scale word, less `zero`, times 2^kFieldExponent. This avoids a conversion, which
// Kepler runs at a quarter rate.
inline constexpr int kFieldExponent = -22;
DIEMUX_PORTABLE float small_field(Word word, int shift, Word mask, float zero = 0) {
  return __builtin_fmaf(as_float(word & mask << shift), power_of_two(127 - shift),
                        -zero * power_of_two(kFieldExponent));
}

// Codes of `Bits` bits that follow one another through the unit's words.
template <int Bits>
struct Fields {
  static constexpr int kCodeBits = Bits;
  static constexpr int kWords = Bits;
  static constexpr int kUnitScaleBytes = 2;
  static constexpr int kBlockScaleBytes = 0;
  static constexpr int kFileUnits = 1;  // In a GGUF block, unless there are block scales.
  static constexpr int kParts = 1;
  static constexpr float kZero = 0;
  static constexpr bool kHasOffset = false;
  static constexpr bool kTermsReadScales = false;  // In the low bits of words[kWords].
  static constexpr int kTableWords = 0;            // Of shared memory, filled from table_word().
  static constexpr int kSumExponent = 0;           // Dot products are formed times 2^kSumExponent.

  static DIEMUX_PORTABLE int term_exponent(int /*i*/) { return 0; }
  static DIEMUX_PORTABLE Word table_word(int /*index*/) { return 0; }
  static DIEMUX_PORTABLE Word unit_scales(Bytes block, int /*unit*/) { return read16(block); }
  static DIEMUX_PORTABLE Word block_scales(Bytes /*block*/) { return 0; }
  static DIEMUX_PORTABLE Affine affine(Word unit_scales, Word /*block_scales*/, int /*part*/) {
    return {from_half(unit_scales), 0};
  }
};

}  // namespace diemux::kernels::cuda::format
