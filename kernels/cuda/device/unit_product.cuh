#pragma once

// The inner loop of every product that multiplies weights without expanding them.
//
// Eight lanes, an octet, cover one unit of a tile, with four rows each. The activations wait in
// shared memory, ready scaled for Format::term.

#include <type_traits>

#include "kernels/cuda/device/segments.cuh"

namespace diemux::kernels::cuda {

inline constexpr u32 kLaneRows = 4;
inline constexpr u32 kOctetLanes = 8;
inline constexpr u32 kQuarterWeights = kUnitWeights / 4;

DEVICE u32 octet_index() {
  return lane_index() / kOctetLanes;
}
DEVICE u32 first_lane_row() {
  return thread_index() % kOctetLanes * kLaneRows;
}

// Warps w and w + 4 share a scheduler. With neighbouring slices, each has a quarter of the columns.
DEVICE u32 slice_of_warp() {
  return warp_index() % 4 * 2 + warp_index() / 4;
}

// The scales of a lane's four rows.
template <int Bytes, bool AreHalves>
class LaneScales {
 public:
  DEVICE void load(const u8* from) {
    if constexpr (Bytes == 4) {
      words_ = load_constant(reinterpret_cast<const Word4*>(from));
    } else if constexpr (Bytes == 2) {
      const Word2 pairs = load_constant(reinterpret_cast<const Word2*>(from));
      words_ = Word4{pairs[0], pairs[1], 0, 0};
    } else if constexpr (Bytes == 1) {
      words_[0] = load_constant(reinterpret_cast<const u32*>(from));
    }
  }

  // In the low bits.
  DEVICE u32 operator[](u32 row) const {
    const u32 word = words_[row * Bytes / 4];
    const int shift = static_cast<int>(row) * Bytes % 4 * 8;
    // A conversion reads either half of a register, so there the plain shift is free.
    return AreHalves || shift == 0 ? word >> shift : funnel_right(word, 0, shift);
  }

 private:
  Word4 words_ = {0, 0, 0, 0};
};

template <typename Format>
class UnitProduct {
 public:
  static constexpr bool kIsWide = Format::kWords > 8;

  DEVICE UnitProduct(u32 units, u32 lane_row) : units_(units), lane_row_(lane_row) {}

  DEVICE void load(const u8* tile, u32 unit) {
    words_at_ = tile + (unit * Layout::kRecordBytes + 4 * lane_row_);
    load_window();
    unit_scales_.load(words_at_ +
                      (Layout::kUnitScalesAt - (4 - Format::kUnitScaleBytes) * lane_row_));
    block_scales_.load(
        tile + (Layout::block_scales_at(units_, unit) + Format::kBlockScaleBytes * lane_row_));
  }

  // Keeps the compiler from unpacking a unit only once for several calls of multiply(), which
  // would take a register for each weight.
  DEVICE void forget_unpacking() {
    UNROLL
    for (u32 i = 0; i < kLaneRows * kWindow; ++i) {
      window_[i / kLaneRows][i % kLaneRows] = unhoisted(window_[i / kLaneRows][i % kLaneRows]);
    }
  }

  // A unit of floats does not fit in registers. load() brings its first quarter, and this the next.
  DEVICE void load_quarter() {
    words_at_ += 4 * kPackedRows * kWindow;
    load_window();
  }

  // As multiply(), for that quarter.
  template <u32 Stride, u32 Batch>
  DEVICE void multiply_quarter(const float* staged, float (&totals)[Batch][kLaneRows]) const {
    u32 words[kLaneRows][kWindow];
    spread_window(words);
    add_quarter<Stride>(words, staged, totals);
  }

  // Adds the unit times each staged row, `Stride` floats apart.
  template <u32 Stride, u32 Batch>
  DEVICE void multiply(const float* staged, const u32* table, float (&totals)[Batch][kLaneRows]) {
    if constexpr (kIsWide) {
      multiply_by_quarters<Stride>(staged, totals);
    } else {
      multiply_at_once<Stride>(staged, table, totals);
    }
  }

 private:
  using Layout = Packed<Format>;
  static constexpr int kWindow = kIsWide ? Format::kWords / 4 : Format::kWords;
  static constexpr int kPartWeights = kUnitWeights / Format::kParts;

  template <int Words>
  DEVICE void spread_window(u32 (&words)[kLaneRows][Words]) const {
    UNROLL
    for (u32 i = 0; i < kLaneRows * kWindow; ++i)
      words[i % kLaneRows][i / kLaneRows] = window_[i / kLaneRows][i % kLaneRows];
  }

  template <u32 Stride, u32 Batch>
  DEVICE void multiply_at_once(const float* staged, const u32* table,
                               float (&totals)[Batch][kLaneRows]) const {
    u32 words[kLaneRows][kWindow + 1];
    spread_window(words);
    if constexpr (Format::kTermsReadScales) {
      UNROLL
      for (u32 r = 0; r < kLaneRows; ++r) words[r][kWindow] = unit_scales_[r];
    }

    float dots[Batch][kLaneRows];
    float sums[Batch];
    // A 128-bit load takes a turn of its own, and narrower ones pair with FMAs. They are volatile
    // so that ptxas does not join them.
    using Inputs = std::conditional_t<Batch == 1, Float4, Float2>;
    constexpr int kWidth = sizeof(Inputs) / sizeof(float);
    Inputs inputs[Batch];
    UNROLL
    for (int i = 0; i < kUnitWeights; ++i) {
      const int part = i / kPartWeights;
      UNROLL
      for (u32 b = 0; b < Batch; ++b) {
        if (i % kWidth == 0)
          inputs[b] = Batch == 1 ? view<Inputs>(staged + i)
                                 : load_fresh(&view<Inputs>(staged + b * Stride + i));
        if (i % kPartWeights != 0) continue;
        const bool needs_sum = Format::kZero != 0 || Format::kHasOffset;
        sums[b] = needs_sum ? staged[b * Stride + kUnitWeights + part] : 0;
        UNROLL
        for (u32 r = 0; r < kLaneRows; ++r) dots[b][r] = Format::kZero != 0 ? sums[b] : 0;
      }
      UNROLL
      for (u32 r = 0; r < kLaneRows; ++r) {
        const float term = Format::term(words[r], i, table);
        UNROLL
        for (u32 b = 0; b < Batch; ++b) dots[b][r] = fused(term, inputs[b][i % kWidth], dots[b][r]);
        if ((i + 1) % kPartWeights != 0) continue;
        const u32 scales = Format::kUnitScaleBytes > 0 ? unit_scales_[r] : words[r][kWindow - 1];
        const format::Affine affine = Format::affine(scales, block_scales_[r], part);
        UNROLL
        for (u32 b = 0; b < Batch; ++b) {
          totals[b][r] = fused(affine.scale, dots[b][r], totals[b][r]);
          if (Format::kHasOffset) totals[b][r] = fused(affine.offset, sums[b], totals[b][r]);
        }
      }
    }
  }

  // Floats need no scales.
  template <u32 Stride, u32 Batch>
  DEVICE static void add_quarter(const u32 (&words)[kLaneRows][kWindow], const float* staged,
                                 float (&totals)[Batch][kLaneRows]) {
    UNROLL
    for (u32 i = 0; i < kQuarterWeights * kLaneRows; ++i) {
      const u32 column = i / kLaneRows;
      const float term = Format::term(words[i % kLaneRows], static_cast<int>(column), nullptr);
      UNROLL
      for (u32 b = 0; b < Batch; ++b) {
        const Float4 inputs = view<Float4>(staged + b * Stride + column / 4 * 4);
        float& total = totals[b][i % kLaneRows];
        total = fused(term, inputs[column % 4], total);
      }
    }
  }

  template <u32 Stride, u32 Batch>
  DEVICE void multiply_by_quarters(const float* staged, float (&totals)[Batch][kLaneRows]) {
    // Always 32, but ptxas would unroll a loop whose length it knew, and run out of registers.
    const u32 end = smaller(units_, 1) * kUnitWeights;
    UNROLL_BY(1)
    for (u32 first = 0; first < end; first += kQuarterWeights) {
      u32 words[kLaneRows][kWindow];
      spread_window(words);
      words_at_ += 4 * kPackedRows * kWindow;
      if (first + kQuarterWeights < end) load_window();
      add_quarter<Stride>(words, staged + first, totals);
    }
  }

  DEVICE void load_window() {
    UNROLL
    for (int w = 0; w < kWindow; ++w) {
      window_[w] = load_constant(reinterpret_cast<const Word4*>(words_at_ + 4 * kPackedRows * w));
    }
  }

  u32 units_;
  u32 lane_row_;
  const u8* words_at_ = nullptr;
  Word4 window_[kWindow] = {};
  LaneScales<Format::kUnitScaleBytes, Format::kBlockScaleBytes == 0> unit_scales_;
  LaneScales<Format::kBlockScaleBytes, true> block_scales_;
};

// An octet stages one unit of one row, four activations a lane. Each part of the unit also gets the
// sum of its activations, times -kZero if there is one.
template <typename Format>
DEVICE void stage_quad(Float4 x, Float4 norm, Float4 scales, float* staged) {
  static_assert(Format::kZero == 0 || !Format::kHasOffset);
  constexpr u32 kPartLanes = kOctetLanes / Format::kParts;
  const u32 quad = lane_index() % kOctetLanes;
  float sum = x[0] * norm[0];
  UNROLL
  for (u32 j = 1; j < 4; ++j) sum = fused(x[j], norm[j], sum);
  view<Float4>(staged + 4 * quad) = x * (norm * scales);
  if (Format::kZero == 0 && !Format::kHasOffset) return;
  sum = warp_reduce(sum, kPartLanes) *
        (power_of_two(Format::kSumExponent) * (Format::kHasOffset ? 1 : -Format::kZero));
  if (quad % kPartLanes == 0) staged[kUnitWeights + quad / kPartLanes] = sum;
}

// The lane's `scales` for stage_quad.
template <typename Format>
DEVICE Float4 quad_scales() {
  const u32 quad = lane_index() % kOctetLanes;
  Float4 scales = {};
  UNROLL
  for (u32 j = 0; j < 4; ++j) {
    scales[j] = power_of_two(Format::kSumExponent - Format::term_exponent(4 * quad + j));
  }
  return scales;
}

// A warp's total for row first_lane_row() + octet_index().
DEVICE float sum_octets(const float (&totals)[kLaneRows]) {
  return exchange_sum(exchange_sum(totals[0], totals[1], 8), exchange_sum(totals[2], totals[3], 8),
                      16);
}

DEVICE float add_squares(Float4 x, float squares) {
  UNROLL
  for (u32 j = 0; j < 4; ++j) squares = fused(x[j], x[j], squares);
  return squares;
}

}  // namespace diemux::kernels::cuda
