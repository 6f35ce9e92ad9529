#pragma once

// Matrix times many prompt rows.
//
// A block takes 128 weight rows and Side * Side activation rows, one unit of columns at a time.
// Each thread expands one weight row's unit into shared memory, then accumulates a Side x Side
// patch while the next unit travels to its registers. Every output is one FMA chain over the
// columns in order, so it does not depend on the tile size or on the other rows.

#include "kernels/cuda/device/segments.cuh"

namespace diemux::kernels::cuda {

template <typename Format, u32 Side>
class Matmul {
 public:
  DEVICE explicit Matmul(const MatmulArgs& args)
      : args_(args), segment_(args.segments[segment_of(args.segments, block_y())]) {}

  // Blocks that share weights are neighbours in the grid, so that they meet in the L2 cache.
  DEVICE void run() {
    SHARED float weights[kUnitWeights * kMatmulThreads];
    SHARED float inputs[kUnitWeights * kInputStride];
    const u8* tiles = segment_.tiles;
    if (args_.batches != nullptr) {
      const ExpertBatch& batch = args_.batches[block_x()];
      tiles += batch.expert * args_.expert_bytes;
      first_ = batch.first;
      count_ = batch.count;
    } else {
      const u32 row_count = args_.step->control.row_count;
      first_ = block_x() * kInputRows;
      count_ = smaller(row_count - smaller(first_, row_count), kInputRows);
    }
    if (count_ == 0) return;
    const u32* table = shared_table<Format>();

    // Threads beyond the matrix or the batch repeat its last row, and their results are dropped.
    const u32 tile = smaller(first_weight_row() + thread_index(), segment_.rows - 1) / kPackedRows;
    tiles += u64{tile} * Layout::tile_bytes(args_.units);
    const Float4* sources[kLoads];
    UNROLL
    for (u32 n = 0; n < kLoads; ++n) {
      const u32 row = output_row(smaller(loaded_row(n), count_ - 1)) / args_.choices_per_input;
      sources[n] = reinterpret_cast<const Float4*>(args_.input) + row * args_.units * kUnitQuads +
                   thread_index() % kUnitQuads;
    }

    typename Layout::Unit packed;
    Float4 loaded[kLoads];
    const auto fetch = [&](u32 unit) {
      packed.load(tiles, args_.units, unit, lane_index());
      UNROLL
      for (u32 n = 0; n < kLoads; ++n) loaded[n] = load_constant(sources[n] + unit * kUnitQuads);
    };
    fetch(0);
    UNROLL_BY(1)
    for (u32 unit = 0; unit < args_.units; ++unit) {
      sync_block();
      UNROLL
      for (int i = 0; i < kUnitWeights; ++i) {
        weights[i * kMatmulThreads + thread_index()] = packed.weight(i, table);
      }
      UNROLL
      for (u32 i = 0; i < 4 * kLoads; ++i) {
        const u32 column = thread_index() % kUnitQuads * 4 + i % 4;
        inputs[column * kInputStride + loaded_row(i / 4)] = loaded[i / 4][i % 4];
      }
      sync_block();
      fetch(smaller(unit + 1, args_.units - 1));
      accumulate(weights + patch_weight_row(0), inputs + patch_input_row(0));
    }
    store();
  }

 private:
  using Layout = Packed<Format>;
  static constexpr u32 kInputRows = Side * Side;
  static constexpr u32 kInputStride = kInputRows + 2;  // Spreads the transposing stores over banks.
  static constexpr u32 kUnitQuads = kUnitWeights / 4;
  static constexpr u32 kLoads = kInputRows * kUnitQuads / kMatmulThreads;
  static constexpr u32 kWeightThreads = kMatmulThreads / Side;

  DEVICE u32 first_weight_row() const { return (block_y() - segment_.first_item) * kMatmulThreads; }
  DEVICE u32 output_row(u32 index) const {
    return args_.batches != nullptr ? args_.sorted_choices[first_ + index] : first_ + index;
  }
  DEVICE static u32 loaded_row(u32 n) { return (n * kMatmulThreads + thread_index()) / kUnitQuads; }

  // A patch is made of pairs, since Kepler's shared memory is fastest with 64-bit loads. A warp
  // spans 8 patches of weights and 4 of inputs.
  DEVICE static u32 patch_weight_row(u32 i) {
    const u32 patch = warp_index() % (kWeightThreads / 8) * 8 + lane_index() % 8;
    return 2 * patch + i / 2 * 2 * kWeightThreads + i % 2;
  }
  DEVICE static u32 patch_input_row(u32 j) {
    const u32 patch = warp_index() / (kWeightThreads / 8) * 4 + lane_index() / 8;
    return 2 * patch + j / 2 * 2 * Side + j % 2;
  }

  DEVICE void accumulate(const float* weights, const float* inputs) {
    // Unrolled no further than Kepler's 8 KiB instruction cache holds.
    UNROLL_BY(512 / kInputRows)
    for (u32 column = 0; column < kUnitWeights; ++column) {
      Float2 w[Side / 2];
      Float2 x[Side / 2];
      UNROLL
      for (u32 p = 0; p < Side / 2; ++p) {
        w[p] = view<Float2>(weights + column * kMatmulThreads + p * 2 * kWeightThreads);
        x[p] = view<Float2>(inputs + column * kInputStride + p * 2 * Side);
      }
      UNROLL
      for (u32 j = 0; j < Side; ++j) {
        UNROLL
        for (u32 i = 0; i < Side; ++i) {
          patch_[j][i] = fused(w[i / 2][i % 2], x[j / 2][j % 2], patch_[j][i]);
        }
      }
    }
  }

  DEVICE void store() const {
    UNROLL
    for (u32 j = 0; j < Side; ++j) {
      if (patch_input_row(j) >= count_) continue;
      const u32 input_row = output_row(patch_input_row(j));
      const float scale =
          segment_.sigmoid_scale != nullptr ? sigmoid(segment_.sigmoid_scale[input_row]) : 1;
      float* output = segment_.output + u64{input_row} * segment_.rows;
      // All loads come before the first store, so that they travel together.
      float results[Side];
      UNROLL
      for (u32 i = 0; i < Side; ++i) {
        const u32 row = smaller(first_weight_row() + patch_weight_row(i), segment_.rows - 1);
        const bool reads = segment_.epilogue != Epilogue::kStore &&
                           first_weight_row() + patch_weight_row(i) < segment_.rows;
        const float bias = segment_.bias != nullptr ? segment_.bias[row] : 0;
        results[i] = apply_epilogue(segment_.epilogue, reads ? output[row] : 0,
                                    (patch_[j][i] + bias) * scale);
      }
      UNROLL
      for (u32 i = 0; i < Side; ++i) {
        const u32 row = first_weight_row() + patch_weight_row(i);
        if (row < segment_.rows) output[row] = results[i];
      }
    }
  }

  const MatmulArgs& args_;
  const Segment& segment_;
  u32 first_ = 0;
  u32 count_ = 0;
  float patch_[Side][Side] = {};
};

}  // namespace diemux::kernels::cuda
