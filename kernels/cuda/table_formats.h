#pragma once

// The types whose codes are indices into a code book, which a kernel keeps in shared memory.

#include "kernels/cuda/linear_formats.h"
#include "kernels/quant/grids.h"
#include "kernels/quant/tables.h"

namespace diemux::kernels::cuda::format {

// Sixteen levels lie in sixteen banks of shared memory, so lookups never conflict.
struct Levels : Fields<4> {
  static constexpr int kTableWords = 16;
  static DIEMUX_PORTABLE Word table_word(int index) {
    return as_word(static_cast<float>(kIq4Levels[index]));
  }
  static DIEMUX_PORTABLE float term(const Word* words, int i, const Word* table) {
    return as_float(table_entry(table, words[i / 8], i % 8 * 4, 15));
  }
};

struct IQ4_NL : Levels {
  static DIEMUX_PORTABLE Word code(Bytes block, int, int i) { return nibble(block + 2, i); }
};

struct IQ4_XS : Levels {
  static constexpr int kUnitScaleBytes = 1;
  static constexpr int kBlockScaleBytes = 2;
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int i) {
    return nibble(block + 8 + 16 * unit, i);
  }
  static DIEMUX_PORTABLE Word unit_scales(Bytes block, int unit) {
    return (read32(block + 4) >> (4 * unit) & 15) | (read16(block + 2) >> (2 * unit) & 3) << 4;
  }
  static DIEMUX_PORTABLE Word block_scales(Bytes block) { return read16(block); }
  static DIEMUX_PORTABLE Affine affine(Word unit, Word block, int) {
    return {from_half(block) * small_field(unit, 0, 63, 32), 0};
  }
};

// With levels of half the size, the scale's byte is a float's exponent.
struct MXFP4 : Levels {
  static constexpr int kUnitScaleBytes = 1;
  static DIEMUX_PORTABLE Word table_word(int index) { return as_word(0.5F * kFp4Levels[index]); }
  static DIEMUX_PORTABLE Word code(Bytes block, int, int i) { return nibble(block + 1, i); }
  static DIEMUX_PORTABLE Word unit_scales(Bytes block, int) { return block[0]; }
  static DIEMUX_PORTABLE Affine affine(Word exponent, Word, int) {
    return {as_float(exponent << 23 & 0x7F800000U), 0};
  }
};

// A unit stays as GGUF has it: eight grid indices, then a word of four 7-bit sign patterns under a
// 4-bit scale. Two tables turn that into four signed bytes at a time, which are then read as
// Q8_0's are.
struct IQ3_XXS : Linear<8> {
  static constexpr int kCodeBits = 32;
  static constexpr int kWords = 3;
  static constexpr int kUnitScaleBytes = 0;
  static constexpr int kBlockScaleBytes = 2;
  static constexpr float kZero = 128;
  static constexpr int kTableWords = 512;

  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int i) {
    return read32(i < 2 ? block + 2 + 8 * unit + 4 * i : block + 66 + 4 * unit);
  }
  static DIEMUX_PORTABLE Word block_scales(Bytes block) { return read16(block); }
  // The grid, then byte masks of the first and of the last four signs of each pattern.
  static DIEMUX_PORTABLE Word table_word(int index) {
    if (index < 256) return kIq3Grid[index] | 0x80808080U;
    const Word seven = index % 128;
    const Word signs = (seven | (__builtin_popcount(seven) & 1) << 7) >> (index < 384 ? 0 : 4);
    return ((signs & 15) * 0x00204081U & 0x01010101U) * 255;
  }
  static DIEMUX_PORTABLE float term(const Word* words, int i, const Word* table) {
    const Word magnitudes = table_entry(table, words[i / 16], i / 4 % 4 * 8, 255);
    const Word negative = table_entry(table + 256 + i / 4 % 2 * 128, words[2], i / 8 * 7, 127);
    return field((magnitudes ^ negative) + (negative & 0x01010101U), 0, i % 4 * 8);
  }
  static DIEMUX_PORTABLE Affine affine(Word last_word, Word block, int) {
    return {from_half(block) * small_field(last_word >> 28, 0, 15, -0.5F) * 0.5F, 0};
  }
};

// Each eight weights are looked up as a word of codes, which are then read as Linear's are.
template <int Bits, int Words, int UnitScaleBytes>
struct Grid : Linear<Bits> {
  static constexpr int kCodeBits = 32;
  static constexpr int kWords = Words;
  static constexpr int kUnitScaleBytes = UnitScaleBytes;
  static constexpr int kBlockScaleBytes = 2;
  static constexpr bool kTermsReadScales = UnitScaleBytes == 2;
  static DIEMUX_PORTABLE Word block_scales(Bytes block) { return read16(block); }
};

// GGUF keeps an index's high bits apart. Here a unit's indices follow one another, through its
// words and on into its scales. This gives one word of them.
template <int Bits, int Count, typename IndexAt>
DIEMUX_PORTABLE Word joined_indices(int word, IndexAt index_at) {
  Word joined = 0;
  for (int i = 0; i < Count; ++i) {
    const int bit = i * Bits - 32 * word;
    if (bit > -Bits && bit < 32) joined |= bit < 0 ? index_at(i) >> -bit : index_at(i) << bit;
  }
  return joined;
}

// The table's entry for index `i` of those.
template <int Bits, typename Entry>
DIEMUX_PORTABLE Word joined_entry(const Entry* table, const Word* words, int i) {
  constexpr Word kMask = (1U << Bits) - 1;
  constexpr int kScaling = sizeof(Entry) / 2;
  const Word* word = words + i * Bits / 32;
  const int bit = i * Bits % 32;
  if (bit + Bits <= 32) return table_entry(table, *word, bit, kMask);
  return table_entry(table, funnel_right(word[0], word[1], bit - kScaling), kScaling, kMask);
}

// A sign in the lowest bit of each hexadecimal digit.
DIEMUX_PORTABLE Word spread_signs(Word signs) {
  signs = (signs | signs << 12) & 0x000F000FU;
  signs = (signs | signs << 6) & 0x03030303U;
  return (signs | signs << 3) & 0x11111111U;
}
DIEMUX_PORTABLE Word spread_seven_signs(Word seven) {
  return spread_signs(seven | (__builtin_popcount(seven) & 1) << 7);
}

// The signs, then eight indices. Its levels are odd, so inverting a code negates the weight.
struct IQ3_S : Grid<4, 3, 2> {
  static constexpr float kZero = 7.5F;
  static constexpr int kTableWords = 512 + 256;

  static DIEMUX_PORTABLE Word indices(Bytes block, int unit, int word) {
    return joined_indices<9, 8>(word, [&](int i) -> Word {
      return block[2 + 8 * unit + i] | (block[66 + unit] >> i & 1) << 8;
    });
  }
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int i) {
    return i == 0 ? read32(block + 74 + 4 * unit) : indices(block, unit, i - 1);
  }
  static DIEMUX_PORTABLE Word unit_scales(Bytes block, int unit) {
    return indices(block, unit, 2) | (block[106 + unit / 2] >> (unit % 2 * 4) & 15) << 8;
  }
  static DIEMUX_PORTABLE Word table_word(int index) {
    return index < 512 ? kIq3SGrid[index] | 0x8888U : spread_signs(index - 512) * 15;
  }
  static DIEMUX_PORTABLE float term(const Word* words, int i, const Word* table) {
    const Word magnitudes = joined_entry<9>(table, words + 1, i / 8 * 2) +
                            (joined_entry<9>(table, words + 1, i / 8 * 2 + 1) << 16);
    return field(magnitudes ^ table_entry(table + 512, words[0], i / 8 * 8, 255), 0, i % 8 * 4);
  }
  static DIEMUX_PORTABLE Affine affine(Word unit, Word block, int) {
    return {from_half(block) * small_field(unit, 8, 15, -0.5F) * 4, 0};
  }
};

// A table has the grid, and then each pattern of signs as a 4 in the digits of negative weights.
// Each digit of the two together picks its weight's byte.
template <int UnitScaleBytes>
struct Iq2 : Grid<8, 2, UnitScaleBytes> {
  static constexpr float kZero = 64;
  static constexpr Word kMagnitudes =
      kIq2Magnitudes[0] | kIq2Magnitudes[1] << 8 | kIq2Magnitudes[2] << 16;

  static DIEMUX_PORTABLE float term_of(Word digits, int i) {
    const Word bytes = pick_bytes(0x404040U + kMagnitudes, 0x404040U - kMagnitudes,
                                  i % 8 < 4 ? digits : funnel_right(digits, 0, 16));
    return Linear<8>::field(bytes, 0, i % 4 * 8);
  }
  static DIEMUX_PORTABLE Affine affine_at(Word unit, int shift, Word block) {
    return {from_half(block) * small_field(unit, shift, 15, -0.5F) * 0.25F, 0};
  }
};

struct IQ2_XXS : Iq2<0> {
  static constexpr int kTableWords = 256 + 128;
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int i) {
    return read32(block + 2 + 8 * unit + 4 * i);
  }
  static DIEMUX_PORTABLE Word table_word(int index) {
    return index < 256 ? kIq2XxsGrid[index] : spread_seven_signs(index - 256) * 4;
  }
  static DIEMUX_PORTABLE float term(const Word* words, int i, const Word* table) {
    return term_of(table_entry(table, words[0], i / 8 * 8, 255) |
                       table_entry(table + 256, words[1], i / 8 * 7, 127),
                   i);
  }
  static DIEMUX_PORTABLE Affine affine(Word last_word, Word block, int) {
    return affine_at(last_word >> 28, 0, block);
  }
};

struct IQ2_XS : Iq2<1> {
  static constexpr int kParts = 2;
  static constexpr int kTableWords = 512 + 128;
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int i) {
    return read32(block + 2 + 8 * unit + 4 * i);
  }
  static DIEMUX_PORTABLE Word unit_scales(Bytes block, int unit) { return block[66 + unit]; }
  static DIEMUX_PORTABLE Word table_word(int index) {
    return index < 512 ? kIq2XsGrid[index] : spread_seven_signs(index - 512) * 4;
  }
  static DIEMUX_PORTABLE float term(const Word* words, int i, const Word* table) {
    const int bit = i / 8 % 2 * 16;
    return term_of(table_entry(table, words[i / 16], bit, 511) |
                       table_entry(table + 512, words[i / 16], bit + 9, 127),
                   i);
  }
  static DIEMUX_PORTABLE Affine affine(Word unit, Word block, int part) {
    return affine_at(unit, 4 * part, block);
  }
};

// The signs, then four indices.
struct IQ2_S : Iq2<2> {
  static constexpr int kParts = 2;
  static constexpr int kTableWords = 1024 + 256;
  static DIEMUX_PORTABLE Word indices(Bytes block, int unit, int word) {
    return joined_indices<10, 4>(word, [&](int i) -> Word {
      return block[2 + 4 * unit + i] | (block[66 + unit] >> (2 * i) & 3) << 8;
    });
  }
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int i) {
    return i == 0 ? read32(block + 34 + 4 * unit) : indices(block, unit, 0);
  }
  static DIEMUX_PORTABLE Word unit_scales(Bytes block, int unit) {
    return indices(block, unit, 1) | block[74 + unit] << 8;
  }
  static DIEMUX_PORTABLE Word table_word(int index) {
    return index < 1024 ? kIq2SGrid[index] : spread_signs(index - 1024) * 4;
  }
  static DIEMUX_PORTABLE float term(const Word* words, int i, const Word* table) {
    return term_of(joined_entry<10>(table, words + 1, i / 8) |
                       table_entry(table + 1024, words[0], i / 8 * 8, 255),
                   i);
  }
  static DIEMUX_PORTABLE Affine affine(Word unit, Word block, int part) {
    return affine_at(unit, 8 + 4 * part, block);
  }
};

// Four indices, and from bit 12 of the second word the scales and the directions.
template <int Words, int UnitScaleBytes>
struct Iq1 : Grid<2, Words, UnitScaleBytes> {
  static constexpr bool kHasOffset = true;
  static constexpr int kTableWords = 2048 / 2;

  static DIEMUX_PORTABLE Word table_word(int index) {
    return kIq1Grid[2 * index] | Word{kIq1Grid[2 * index + 1]} << 16;
  }
  static DIEMUX_PORTABLE int term_exponent(int i) { return Linear<2>::term_exponent(i % 8); }
  static DIEMUX_PORTABLE float term(const Word* words, int i, const Word* table) {
    const Word codes =
        joined_entry<11>(reinterpret_cast<const std::uint16_t*>(table), words, i / 8);
    return Linear<2>::field(codes, 0, i % 8 * 2);
  }
  static DIEMUX_PORTABLE Affine affine_at(Word unit, int scale_bit, int direction_bit, Word block) {
    const float scale = from_half(block) * small_field(unit, scale_bit, 7, -0.5F) * 2;
    return {scale, scale * ((unit >> direction_bit & 1) != 0 ? -1.125F : -0.875F)};
  }
};

struct IQ1_S : Iq1<1, 2> {
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int word) {
    return joined_indices<11, 4>(word, [&](int i) -> Word {
      return block[2 + 4 * unit + i] | (read16(block + 34 + 2 * unit) >> (3 * i) & 7) << 8;
    });
  }
  static DIEMUX_PORTABLE Word unit_scales(Bytes block, int unit) {
    return code(block, unit, 1) | (read16(block + 34 + 2 * unit) & 0xF000U);
  }
  static DIEMUX_PORTABLE Affine affine(Word unit, Word block, int) {
    return affine_at(unit, 12, 15, block);
  }
};

struct IQ1_M : Iq1<2, 0> {
  static constexpr int kParts = 4;
  static DIEMUX_PORTABLE Word code(Bytes block, int unit, int word) {
    const Word nibbles = read16(block + 32 + 2 * unit);
    Word joined = joined_indices<11, 4>(
        word, [&](int i) -> Word { return block[4 * unit + i] | (nibbles >> (4 * i) & 7) << 8; });
    if (word == 0) return joined;
    for (int i = 0; i < 4; ++i) joined |= (nibbles >> (4 * i + 3) & 1) << (18 + i);
    return joined | (read16(block + 48 + unit / 2 * 2) >> (unit % 2 * 6) & 63) << 12;
  }
  static DIEMUX_PORTABLE Word block_scales(Bytes block) {
    return block[49] >> 4 | (block[51] & 0xF0) | block[53] >> 4 << 8 | block[55] >> 4 << 12;
  }
  static DIEMUX_PORTABLE Affine affine(Word last_word, Word block, int part) {
    return affine_at(last_word, 12 + part / 2 * 3, 18 + part, block);
  }
};

}  // namespace diemux::kernels::cuda::format
