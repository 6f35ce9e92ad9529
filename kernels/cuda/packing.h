#pragma once

// How a matrix lies in VRAM, for any type in formats.h.
//
// Rows come in tiles of 32. A tile holds one record for each unit (32 columns), then the block
// scales of each 8 units. Within both, the 32 rows lie side by side:
//   record:  word[kWords][32 rows], unit_scales[32 rows]
// So a lane reads the same word of four rows as 16 aligned bytes, and no width needs padding.

#include <cstdint>

#include "kernels/cuda/formats.h"

namespace diemux::kernels::cuda {

inline constexpr int kUnitWeights = 32;
inline constexpr int kBlockUnits = 8;
inline constexpr int kPackedRows = 32;

template <typename Format>
struct Packed {
  using Word = format::Word;
  static constexpr int kUnitScalesAt = 4 * kPackedRows * Format::kWords;
  static constexpr int kRecordBytes = kUnitScalesAt + kPackedRows * Format::kUnitScaleBytes;
  static constexpr int kBlockScalesBytes = kPackedRows * Format::kBlockScaleBytes;
  static constexpr int kAffineExponent = Format::kBlockScaleBytes > 0 ? format::kFieldExponent : 0;

  // Undoes the powers of two that sums of terms carry.
  static DIEMUX_PORTABLE float total_scale() {
    return power_of_two(-Format::kSumExponent - kAffineExponent);
  }

  static DIEMUX_PORTABLE std::uint32_t block_scales_at(std::uint32_t units, std::uint32_t unit) {
    return units * kRecordBytes + unit / kBlockUnits * kBlockScalesBytes;
  }
  static DIEMUX_PORTABLE std::uint32_t tile_bytes(std::uint32_t units) {
    return block_scales_at(units, units);
  }

  // Moves one unit of one row into its tile. `source` is the row as GGUF stores it.
  static DIEMUX_PORTABLE void pack(const std::uint8_t* source, std::uint32_t row_bytes,
                                   std::uint32_t units, std::uint32_t unit, std::uint32_t row,
                                   std::uint8_t* tile) {
    constexpr int kUnitsPerBlock = Format::kBlockScaleBytes > 0 ? kBlockUnits : Format::kFileUnits;
    constexpr int kBits = Format::kCodeBits;
    const std::uint8_t* block =
        source + unit / kUnitsPerBlock * (row_bytes / (units / kUnitsPerBlock));
    const int unit_in_block = static_cast<int>(unit % kUnitsPerBlock);
    std::uint8_t* record = tile + unit * kRecordBytes;

    auto* word = reinterpret_cast<Word*>(record) + row;
    std::uint64_t pending = 0;
    int pending_bits = 0;
    for (int i = 0; i < 32 * Format::kWords / kBits; ++i) {
      pending |= std::uint64_t{Format::code(block, unit_in_block, i)} << pending_bits;
      pending_bits += kBits;
      if (pending_bits < 32) continue;
      *word = static_cast<Word>(pending);
      word += kPackedRows;
      pending >>= 32;
      pending_bits -= 32;
    }
    put<Format::kUnitScaleBytes>(record + kUnitScalesAt, row,
                                 Format::unit_scales(block, unit_in_block));
    if (unit_in_block == 0) {
      put<Format::kBlockScaleBytes>(tile + block_scales_at(units, unit), row,
                                    Format::block_scales(block));
    }
  }

  // One unit of one row, held in registers.
  struct Unit {
    Word words[Format::kWords + 1];  // The last has the unit's scales.
    Word block_scales;

    DIEMUX_PORTABLE void load(const std::uint8_t* tile, std::uint32_t units, std::uint32_t unit,
                              std::uint32_t row) {
      const std::uint8_t* record = tile + unit * kRecordBytes;
      DIEMUX_UNROLL
      for (int i = 0; i < Format::kWords; ++i) words[i] = get<4>(record + 4 * kPackedRows * i, row);
      words[Format::kWords] = Format::kUnitScaleBytes > 0
                                  ? get<Format::kUnitScaleBytes>(record + kUnitScalesAt, row)
                                  : words[Format::kWords - 1];
      block_scales = get<Format::kBlockScaleBytes>(tile + block_scales_at(units, unit), row);
    }

    // Times 1 / total_scale(), which saves a multiplication for each weight.
    DIEMUX_PORTABLE float scaled_weight(int i, const Word* table) const {
      const float term = Format::term(words, i, table);
      if (Format::kUnitScaleBytes + Format::kBlockScaleBytes == 0) return term;
      const format::Affine affine =
          Format::affine(words[Format::kWords], block_scales, i * Format::kParts / kUnitWeights);
      const float scale =
          affine.scale * power_of_two(Format::kSumExponent - Format::term_exponent(i));
      if (Format::kZero == 0 && !Format::kHasOffset) return term * scale;
      const float base = Format::kHasOffset ? affine.offset : -Format::kZero * affine.scale;
      return __builtin_fmaf(term, scale, base * power_of_two(Format::kSumExponent));
    }
    DIEMUX_PORTABLE float weight(int i, const Word* table) const {
      return scaled_weight(i, table) * total_scale();
    }
  };

 private:
  template <int Bytes>
  static DIEMUX_PORTABLE void put(std::uint8_t* plane, std::uint32_t row, Word value) {
    for (int i = 0; i < Bytes; ++i) plane[row * Bytes + i] = value >> (8 * i) & 255;
  }
  template <int Bytes>
  static DIEMUX_PORTABLE Word get(const std::uint8_t* plane, std::uint32_t row) {
    if (Bytes == 4) return load_constant(reinterpret_cast<const std::uint32_t*>(plane) + row);
    if (Bytes == 2) return load_constant(reinterpret_cast<const std::uint16_t*>(plane) + row);
    return Bytes == 1 ? load_constant(plane + row) : 0;
  }
};

}  // namespace diemux::kernels::cuda
