#pragma once

// Matrix times 1, 2 or 4 generated rows, with the norm before it and the epilogue after it.
//
// A block takes a tile of 32 weight rows at a time, and its warps share out the columns. In a
// warp, eight lanes with four rows each cover one unit, and the four such octets one group. A warp
// stages its own activations in shared memory, ready scaled for Format::term, and keeps them for
// all of its tiles if they fit. Each row's sums run in the same order whatever the batch.

#include "kernels/cuda/device/segments.cuh"

namespace diemux::kernels::cuda {

inline constexpr u32 kLaneRows = 4;
inline constexpr u32 kOctetLanes = 8;

// The scales of a lane's four rows, each in the low bits of its word.
template <int Bytes, bool AreHalves>
DEVICE Word4 load_lane_scales(const u8* scales) {
  // A conversion reads either half of a register, so there the plain shift is free.
  const auto upper = [](u32 pair) { return AreHalves ? pair >> 16 : funnel_right(pair, 0, 16); };
  if constexpr (Bytes == 4) {
    return load_constant(reinterpret_cast<const Word4*>(scales));
  } else if constexpr (Bytes == 2) {
    const Word2 pairs = load_constant(reinterpret_cast<const Word2*>(scales));
    return Word4{pairs[0], upper(pairs[0]), pairs[1], upper(pairs[1])};
  } else if constexpr (Bytes == 1) {
    const u32 bytes = load_constant(reinterpret_cast<const u32*>(scales));
    return Word4{bytes, bytes >> 8, bytes >> 16, bytes >> 24};
  } else {
    return Word4{0, 0, 0, 0};
  }
}

// Where a lane finds its four rows of a unit.
struct LaneWeights {
  const u8* words;
  const u8* unit_scales;
  const u8* block_scales;
};

// The inner loop's body: one unit of four weight rows, times each staged row.
template <typename Format, u32 Batch>
DEVICE void multiply_unit(const LaneWeights& weights, const float* staged, const u32* table,
                          float (&totals)[Batch][kLaneRows]) {
  constexpr int kPartWeights = kUnitWeights / Format::kParts;
  constexpr u32 kBatchStride = kGroupUnits * kStagedUnitFloats;
  // Wide types do not fit in registers, so their words are loaded as they are reached.
  constexpr int kWordsAtOnce = Format::kWords <= 8 ? Format::kWords : Batch == 1 ? 8 : 4;
  constexpr int kWeightsAtOnce = kUnitWeights * kWordsAtOnce / Format::kWords;

  Word4 unit_scales =
      load_lane_scales<Format::kUnitScaleBytes, Format::kBlockScaleBytes == 0>(weights.unit_scales);
  const Word4 block_scales = load_lane_scales<Format::kBlockScaleBytes, true>(weights.block_scales);
  u32 words[kLaneRows][Format::kWords];
  float dots[Batch][kLaneRows];
  float sums[Batch];
  Float4 inputs[Batch];

  UNROLL
  for (int i = 0; i < kUnitWeights; ++i) {
    const int part = i / kPartWeights;
    if (i % kWeightsAtOnce == 0) {
      UNROLL
      for (int n = 0; n < kWordsAtOnce; ++n) {
        const int w = i / kWeightsAtOnce * kWordsAtOnce + n;
        const Word4 of_rows =
            load_constant(reinterpret_cast<const Word4*>(weights.words + 4 * kPackedRows * w));
        UNROLL
        for (u32 r = 0; r < kLaneRows; ++r) words[r][w] = of_rows[r];
        if (Format::kUnitScaleBytes == 0) unit_scales = of_rows;
      }
    }
    UNROLL
    for (u32 b = 0; b < Batch; ++b) {
      if (i % 4 == 0) inputs[b] = view<Float4>(staged + b * kBatchStride + i);
      if (i % kPartWeights != 0) continue;
      const bool needs_sum = Format::kZero != 0 || Format::kHasOffset;
      sums[b] = needs_sum ? staged[b * kBatchStride + kUnitWeights + part] : 0;
      UNROLL
      for (u32 r = 0; r < kLaneRows; ++r) dots[b][r] = Format::kZero != 0 ? sums[b] : 0;
    }
    UNROLL
    for (u32 r = 0; r < kLaneRows; ++r) {
      const float term = Format::term(words[r], i, table);
      UNROLL
      for (u32 b = 0; b < Batch; ++b) dots[b][r] = fused(term, inputs[b][i % 4], dots[b][r]);
      if ((i + 1) % kPartWeights != 0) continue;
      const format::Affine affine = Format::affine(unit_scales[r], block_scales[r], part);
      UNROLL
      for (u32 b = 0; b < Batch; ++b) {
        totals[b][r] = fused(affine.scale, dots[b][r], totals[b][r]);
        if (Format::kHasOffset) totals[b][r] = fused(affine.offset, sums[b], totals[b][r]);
      }
    }
  }
}

// Stages a lane's four activations of a unit, and returns `squares` plus theirs. Each part of the
// unit also gets the sum of its activations, times -kZero if there is one.
template <typename Format>
DEVICE float stage_quad(Float4 x, Float4 norm, float* staged, float squares) {
  static_assert(Format::kZero == 0 || !Format::kHasOffset);
  constexpr u32 kPartLanes = kOctetLanes / Format::kParts;
  const u32 quad = lane_index() % kOctetLanes;
  float sum = 0;
  UNROLL
  for (u32 j = 0; j < 4; ++j) {
    squares = fused(x[j], x[j], squares);
    x[j] *= norm[j];
    sum += x[j];
    x[j] *= power_of_two(Format::kSumExponent - Format::term_exponent(4 * quad + j));
  }
  view<Float4>(staged + 4 * quad) = x;
  if (Format::kZero != 0 || Format::kHasOffset) {
    sum = warp_reduce(sum, kPartLanes) *
          (power_of_two(Format::kSumExponent) * (Format::kHasOffset ? 1 : -Format::kZero));
    if (quad % kPartLanes == 0) staged[kUnitWeights + quad / kPartLanes] = sum;
  }
  return squares;
}

// Adds the four octets' totals. Lane 8 * octet + n ends with that of its row `octet`.
DEVICE float sum_octets(const float (&totals)[kLaneRows]) {
  return exchange_sum(exchange_sum(totals[0], totals[1], 8), exchange_sum(totals[2], totals[3], 8),
                      16);
}

template <typename Format, u32 Batch>
class Matvec {
 public:
  // This is block `block` of the `blocks` that share the product's tiles.
  DEVICE Matvec(const MatvecArgs& args, u32 block, u32 blocks)
      : args_(args), block_(block), blocks_(blocks) {
    const u32 share = warp_index() % args.input_warps * args.warp_groups * kGroupUnits;
    first_unit_ = smaller(share, args.units);
    end_unit_ = smaller(share + args.warp_groups * kGroupUnits, args.units);
  }

  DEVICE void run() {
    if (!choose_rows()) return;
    table_ = shared_table<Format>();
    bool is_staged = false;
    for (u32 item = block_; item < args_.item_count; item += blocks_) {
      const Segment& segment = args_.segments[segment_of(args_.segments, item)];
      const u32 tile = item - segment.first_item;
      const u8* const first_tiles = segment.tiles;
      const u8* const gated_tiles = segment.gated_tiles;
      const u32 passes = gated_tiles != nullptr ? 2 : 1;
      // Warp b finishes batch row b, one weight row a lane.
      const u32 row = tile * kPackedRows + lane_index();
      const bool finishes = warp_index() < batch_rows_ && row < segment.rows;
      const u32 output_row = block_y() * Batch + warp_index();
      float* output = segment.output + u64{output_row} * segment.rows + row;
      float result = finishes && segment.epilogue != Epilogue::kStore ? *output : 0;

      UNROLL_BY(1)
      for (u32 pass = 0; pass < passes; ++pass) {
        multiply_tile(tile_at(pass == 0 ? first_tiles : gated_tiles, tile), is_staged);
        is_staged = args_.panel_groups >= args_.warp_groups;
        if (!finishes) continue;
        float value = sum_warps();
        if (segment.bias != nullptr) value += segment.bias[row];
        if (segment.sigmoid_scale != nullptr) value *= sigmoid(segment.sigmoid_scale[output_row]);
        result = apply_epilogue(pass == 0 ? segment.epilogue : Epilogue::kGate, result, value);
      }
      if (finishes) *output = result;
    }
  }

 private:
  using Layout = Packed<Format>;
  static constexpr u32 kGroupFloats = Batch * kGroupUnits * kStagedUnitFloats;

  // Shared memory: totals[Batch][warps][32], squares[Batch][kMatvecMaxWarps], each warp's panel.
  DEVICE static u32 warps() { return block_threads() / kWarpLanes; }
  DEVICE static float* warp_totals(u32 b) { return dynamic_shared() + b * block_threads(); }
  DEVICE static float* warp_squares(u32 b) { return warp_totals(Batch) + b * kMatvecMaxWarps; }
  DEVICE float* panel() const {
    return warp_squares(Batch) + warp_index() * args_.panel_groups * kGroupFloats;
  }

  // Where an input row starts. A batch with rows to spare repeats its last one.
  DEVICE u32 quads_before(u32 b) const {
    const u32 row = unhoisted(first_row_) + smaller(b, unhoisted(batch_rows_) - 1);
    return (args_.input_rows != nullptr ? args_.input_rows[row] : row) * args_.units * kOctetLanes;
  }
  DEVICE const u8* tile_at(const u8* tiles, u32 tile) const {
    return tiles + expert_offset_ + u64{tile} * Layout::tile_bytes(args_.units);
  }

  // Starts the warp's first weights on their way, so that they travel while it stages its inputs.
  DEVICE void prefetch_first_tile() const {
    constexpr u32 kLineBytes = 128;
    const Segment& segment = args_.segments[segment_of(args_.segments, block_)];
    const u8* tile = tile_at(segment.tiles, block_ - segment.first_item);
    const u32 end = smaller(end_unit_, first_unit_ + kGroupUnits) * Layout::kRecordBytes;
    for (u32 at = first_unit_ * Layout::kRecordBytes + lane_index() * kLineBytes; at < end;
         at += kWarpLanes * kLineBytes) {
      prefetch(tile + at);
    }
  }

  // Finds the block's rows and the warp's expert. False if the step has no such rows.
  DEVICE bool choose_rows() {
    const u32 row_count = args_.row_count != nullptr ? load_constant(args_.row_count) : 1;
    if (Batch > 1 || args_.expert_use == ExpertUse::kNone) {
      prefetch_first_tile();
      if (block_y() * Batch >= row_count) return false;
      batch_rows_ = smaller(row_count - block_y() * Batch, Batch);
      first_row_ = block_y() * Batch;
      return true;
    }
    const u32 used = args_.experts_used;
    const bool sums = args_.expert_use == ExpertUse::kSum;
    const u32 slot = warp_index() / args_.input_warps;
    if (sums && slot >= used) end_unit_ = first_unit_;
    const u32 choice = sums ? block_y() * used + smaller(slot, used - 1) : block_y();
    expert_offset_ = args_.choices[choice].expert * args_.expert_bytes;
    if (sums) warp_scale_ *= args_.choices[choice].weight;
    if (choice / used >= row_count) return false;
    first_row_ = sums ? choice : choice / used;
    prefetch_first_tile();
    return true;
  }

  // Stages units [first, end) of each input row, several loads at a time.
  DEVICE void stage(u32 first, u32 end, float (&squares)[Batch]) const {
    constexpr u32 kBurst = Batch == 1 ? 2 : kMatvecMaxBatch / Batch;
    const u32 octet = lane_index() / kOctetLanes;
    const auto* inputs = reinterpret_cast<const Float4*>(args_.input);
    const auto* norm = reinterpret_cast<const Float4*>(args_.norm);
    float* staged = panel() + octet * kStagedUnitFloats;
    u32 starts[Batch];
    UNROLL
    for (u32 b = 0; b < Batch; ++b) starts[b] = quads_before(b);
    sync_warp();
    UNROLL_BY(1)
    for (u32 group = first; group < end; group += kBurst * kGroupUnits) {
      Float4 x[kBurst][Batch] = {};
      Float4 weights[kBurst];
      UNROLL
      for (u32 n = 0; n < kBurst; ++n) {
        const u32 at = (group + n * kGroupUnits) * kOctetLanes + lane_index();
        weights[n] = Float4{1, 1, 1, 1};
        if (at >= end * kOctetLanes) continue;
        if (norm != nullptr) weights[n] = load_constant(norm + at);
        UNROLL
        for (u32 b = 0; b < Batch; ++b) x[n][b] = load_constant(inputs + (starts[b] + at));
      }
      UNROLL
      for (u32 n = 0; n < kBurst; ++n) {
        if (group + n * kGroupUnits >= end) continue;
        UNROLL
        for (u32 b = 0; b < Batch; ++b) {
          squares[b] = stage_quad<Format>(x[n][b], weights[n], staged, squares[b]);
          staged += kGroupUnits * kStagedUnitFloats;
        }
      }
    }
    sync_warp();
  }

  // Leaves each warp's share of the tile's products in shared memory.
  DEVICE void multiply_tile(const u8* tile, bool is_staged) const {
    const u32 octet = lane_index() / kOctetLanes;
    const u32 lane_row = lane_index() % kOctetLanes * kLaneRows;
    const u32 panel_units = args_.panel_groups * kGroupUnits;
    float totals[Batch][kLaneRows] = {};
    float squares[Batch] = {};
    UNROLL_BY(1)
    for (u32 first = first_unit_; first < end_unit_; first += panel_units) {
      const u32 end = smaller(first + panel_units, end_unit_);
      if (!is_staged) stage(first, end, squares);
      const float* staged = panel() + octet * kStagedUnitFloats;
      const u32 record = (first + octet) * Layout::kRecordBytes;
      LaneWeights weights = {
          tile + (record + 4 * lane_row),
          tile + (record + Layout::kUnitScalesAt + Format::kUnitScaleBytes * lane_row), nullptr};
      UNROLL_BY(1)
      for (u32 unit = first + octet; unit < end; unit += kGroupUnits) {
        weights.block_scales = tile + (Layout::block_scales_at(args_.units, unit) +
                                       Format::kBlockScaleBytes * lane_row);
        multiply_unit<Format, Batch>(weights, staged, table_, totals);
        weights.words += kGroupUnits * Layout::kRecordBytes;
        weights.unit_scales += kGroupUnits * Layout::kRecordBytes;
        staged += kGroupFloats;
      }
    }

    const u32 thread = unhoisted(thread_index());
    const u32 warp = thread / kWarpLanes;
    const u32 lane = thread % kWarpLanes;
    const u32 slot = warp * kWarpLanes + lane % kOctetLanes * kLaneRows + lane / kOctetLanes;
    sync_block();  // The previous tile's totals may still be in use.
    UNROLL
    for (u32 b = 0; b < Batch; ++b) {
      warp_totals(b)[slot] = sum_octets(totals[b]) * warp_scale_;
      if (is_staged || args_.norm == nullptr) continue;
      const float sum = warp_reduce(squares[b]);
      if (lane_index() == 0) warp_squares(b)[warp] = sum;
    }
    sync_block();
  }

  DEVICE float sum_warps() const {
    const u32 thread = unhoisted(thread_index());
    float total = 0;
    float squares = 0;
    UNROLL_BY(4)
    for (u32 w = 0; w < warps(); ++w) {
      total += warp_totals(thread / kWarpLanes)[w * kWarpLanes + thread % kWarpLanes];
      if (args_.norm != nullptr) squares += warp_squares(thread / kWarpLanes)[w];
    }
    if (args_.norm == nullptr) return total;
    return total * inverse_rms(squares, args_.units * kUnitWeights, args_.epsilon);
  }

  const MatvecArgs& args_;
  const u32 block_;
  const u32 blocks_;
  const u32* table_ = nullptr;
  u64 expert_offset_ = 0;
  float warp_scale_ = power_of_two(-Format::kSumExponent - Layout::kAffineExponent);
  u32 first_unit_;
  u32 end_unit_;
  u32 first_row_ = 0;
  u32 batch_rows_ = 1;
};

}  // namespace diemux::kernels::cuda
