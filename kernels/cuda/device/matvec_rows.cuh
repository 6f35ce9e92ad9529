#pragma once

// A matrix times 2, 4 or 8 generated rows. Each row gets the bits that matvec.cuh gives it.
//
// A block takes two tiles, or one tile and its gated partner, and each warp one slice. Staging a
// row would cost a tenth of the work if it served one tile. So a warp covers two units of both
// tiles at a time, and sweeps its slice twice: units 0 and 1 of each four, and then 2 and 3.

#include "kernels/cuda/device/unit_product.cuh"

namespace diemux::kernels::cuda {

template <typename Format, u32 Batch>
class MatvecRows {
 public:
  DEVICE explicit MatvecRows(const MatvecRowsArgs& args) : args_(args) {}

  DEVICE void run() const {
    const u32 row_count = load_constant(args_.row_count);
    if (first_row() >= row_count) return;
    if (thread_index() < Batch) {
      // A batch with rows to spare repeats its last one.
      const u32 row = smaller(first_row() + thread_index(), row_count - 1);
      shared().starts[thread_index()] =
          (args_.input_rows != nullptr ? args_.input_rows[row] : row) * args_.units * kOctetLanes;
    }
    if (thread_index() <= kSlices)
      shared().slice_starts[thread_index()] = slice_start(args_.units, thread_index());
    if (thread_index() < kOctetLanes) shared().scales[thread_index()] = quad_scales<Format>();
    if (thread_index() == 0) {
      shared().row_count = kTakesAllRows ? row_count : smaller(row_count - first_row(), Batch);
      shared().segment = segment_of(args_.segments, block_x());
      shared().item = block_x() - segment().first_block;
    }
    const u32* table = shared_table<Format>();
    sync_block();
    multiply_slice(table);
    sync_block();
    if (warp_index() < shared().row_count) finish(warp_index());
  }

 private:
  using Product = UnitProduct<Format>;
  static constexpr bool kTakesAllRows = Batch == kMaxDecodeRows;  // Or grid.y counts batches.
  static constexpr u32 kLoads = Batch / 2;  // An octet stages every second row of its unit.

  struct Shared {
    float staged[kSlices][Batch][2][kStagedUnitFloats];
    float totals[kSlices][Batch][2][kPackedRows];
    float squares[Batch][kSlices];
    // These would otherwise take registers, which are scarcer.
    Float4 scales[kOctetLanes];
    u32 starts[Batch];  // Of the input rows.
    u32 slice_starts[kSlices + 1];
    u32 row_count;
    u32 segment;
    u32 item;  // Within the segment.
  };
  DEVICE static Shared& shared() {
    SHARED Shared memory;
    return memory;
  }

  DEVICE const Segment& segment() const { return args_.segments[shared().segment]; }
  DEVICE static u32 first_row() { return kTakesAllRows ? 0 : block_y() * Batch; }
  DEVICE static u32 half() { return octet_index() / 2; }
  DEVICE static u32 unit_in_pair() { return octet_index() % 2; }
  DEVICE bool is_gated() const { return segment().gated_tiles != nullptr; }
  DEVICE u32 tile_of(u32 half) const {
    return is_gated() ? shared().item : 2 * shared().item + half;
  }

  DEVICE void multiply_slice(const u32* table) const {
    const u32 slice = slice_of_warp();
    const u8* tile = either(is_gated() && half() == 1, segment().tiles, segment().gated_tiles) +
                     u64{smaller(tile_of(half()), (segment().rows - 1) / kPackedRows)} *
                         Packed<Format>::tile_bytes(args_.units);

    Product product(args_.units, first_lane_row() < segment().rows ? first_lane_row() : 0);
    float* staged = shared().staged[slice][0][unit_in_pair()];
    const u32* starts = shared().starts + half();
    float* own_rows = staged + half() * kRowFloats;

    UNROLL_BY(1)
    for (u32 sweep = 0; sweep < 2; ++sweep) {
      float totals[Batch][kLaneRows] = {};
      float squares[kLoads] = {};
      const u32 offset = 2 * sweep + unit_in_pair();
      const u32 end = shared().slice_starts[slice + 1];
      UNROLL_BY(1)
      for (u32 group = shared().slice_starts[slice]; group < end; group += kGroupUnits) {
        // Lanes beyond the last unit repeat it, times zero.
        const u32 unit = group + offset;
        const u32 loaded = smaller(unit, end - 1);
        const u32 at = loaded * kOctetLanes + lane_index() % kOctetLanes;
        Float4 x[kLoads];
        Float4 norm = {1, 1, 1, 1};
        if (args_.norm != nullptr)
          norm = load_constant(reinterpret_cast<const Float4*>(args_.norm) + at);
        UNROLL
        for (u32 n = 0; n < kLoads; ++n) {
          x[n] = load_constant(reinterpret_cast<const Float4*>(args_.input) + (starts[2 * n] + at));
        }
        product.load(tile, loaded);
        sync_warp();
        const Float4 scales = shared().scales[lane_index() % kOctetLanes];
        const Float4 weights = unit < end ? norm : Float4{0, 0, 0, 0};
        UNROLL
        for (u32 n = 0; n < kLoads; ++n) {
          if (unit < end) squares[n] = add_squares(x[n], squares[n]);
          stage_quad<Format>(x[n], weights, scales, own_rows + 2 * n * kRowFloats);
        }
        sync_warp();
        product.template multiply<kRowFloats>(staged, table, totals);
      }
      keep(slice, sweep, totals, squares);
    }
  }

  DEVICE static void keep(u32 slice, u32 sweep, const float (&totals)[Batch][kLaneRows],
                          const float (&squares)[kLoads]) {
    const auto add = [sweep](float& place, float value) {
      place = sweep == 0 ? value : place + value;
    };
    UNROLL
    for (u32 i = 0; i < 2 * Batch; ++i) {
      const u32 row = i % 2 * 2;
      add(shared().totals[slice][i / 2][half()][first_lane_row() + row + unit_in_pair()],
          fused(exchange_sum(totals[i / 2][row], totals[i / 2][row + 1], 8),
                Packed<Format>::total_scale(), 0));
    }
    UNROLL
    for (u32 n = 0; n < kLoads; ++n) {
      const float sum = warp_reduce(squares[n], 2 * kOctetLanes);
      if (lane_index() % (2 * kOctetLanes) == 0) add(shared().squares[2 * n + half()][slice], sum);
    }
  }

  // A warp finishes one batch row, one weight row of each tile a lane.
  DEVICE void finish(u32 b) const {
    const float scale = args_.norm != nullptr
                            ? inverse_rms(sum_slices(shared().squares[b]),
                                          args_.units * kUnitWeights, args_.epsilon)
                            : 1;
    float* output = segment().output + u64{first_row() + b} * segment().rows;
    float results[2];
    UNROLL
    for (u32 h = 0; h < 2; ++h) {
      const u32 row = tile_of(h) * kPackedRows + lane_index();
      const float value =
          sum_slices(&shared().totals[0][b][h][lane_index()], Batch * 2 * kPackedRows) * scale;
      if (row >= segment().rows) break;
      const float previous = segment().epilogue != Epilogue::kStore ? output[row] : 0;
      results[h] = h == 1 && is_gated()
                       ? silu(results[0]) * value
                       : finish_output(segment(), first_row() + b, row, previous, value);
    }
    UNROLL
    for (u32 h = 0; h < 2; ++h) {
      const u32 row = tile_of(h) * kPackedRows + lane_index();
      if (row < segment().rows) output[row] = results[h];
    }
  }

  static constexpr u32 kRowFloats = 2 * kStagedUnitFloats;

  const MatvecRowsArgs& args_;
};

}  // namespace diemux::kernels::cuda
