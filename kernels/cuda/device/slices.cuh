#pragma once

// A rank's slices of a product, for generated rows. Each gets the bits that a warp of matvec.cuh
// gives it within the whole matrix.
//
// A slice is one warp's chain of sums, so here a block's warps take a tile each, and share the
// activations that they stage.

#include "kernels/cuda/device/unit_product.cuh"

namespace diemux::kernels::cuda {

template <typename Format, u32 Batch>
DEVICE void multiply_slice(const SlicesArgs& args) {
  constexpr u32 kStagedAtOnce = kSliceWarps * kGroupUnits;
  constexpr u32 kPanelUnits = Batch == 1 ? 5 * kStagedAtOnce : kStagedAtOnce;
  constexpr u32 kRowFloats = kPanelUnits * kStagedUnitFloats;
  SHARED float panel[Batch * kRowFloats];

  const u32 row_count = load_constant(args.row_count);
  const u32 first_row = block_z() * Batch;
  if (first_row >= row_count) return;
  const SliceProduct& slice = args.slices[block_y()];
  const u32 units = slice.units;
  // A warp beyond the matrix repeats its last tile, and drops the result.
  const u32 own_tile = block_x() * kSliceWarps + warp_index();
  const u8* tile = slice.tiles + u64{smaller(own_tile, (args.rows - 1) / kPackedRows)} *
                                     Packed<Format>::tile_bytes(units);
  const u32* table = shared_table<Format>();

  UnitProduct<Format> product(units, first_lane_row());
  float totals[Batch][kLaneRows] = {};
  UNROLL_BY(1)
  for (u32 first = 0; first < units; first += kPanelUnits) {
    constexpr u32 kLoads = Batch * kPanelUnits / kStagedAtOnce;
    const auto unit_of = [](u32 n) {
      return n / Batch * kStagedAtOnce + thread_index() / kOctetLanes;
    };
    Float4 x[kLoads];
    UNROLL
    for (u32 n = 0; n < kLoads; ++n) {
      const u32 row = smaller(first_row + n % Batch, row_count - 1);
      x[n] = load_constant(
          reinterpret_cast<const Float4*>(slice.input) +
          ((row * args.input_units + smaller(first + unit_of(n), units - 1)) * kOctetLanes +
           thread_index() % kOctetLanes));
    }
    sync_block();
    const Float4 scales = quad_scales<Format>();
    UNROLL
    for (u32 n = 0; n < kLoads; ++n) {
      stage_quad<Format>(x[n], Float4{1, 1, 1, 1}, scales,
                         panel + (n % Batch * kRowFloats + unit_of(n) * kStagedUnitFloats));
    }
    sync_block();
    const u32 end = smaller(first + kPanelUnits, units);
    UNROLL_BY(1)
    for (u32 unit = first + octet_index(); unit < end; unit += kGroupUnits) {
      product.load(tile, unit);
      product.template multiply<kRowFloats>(panel + (unit - first) * kStagedUnitFloats, table,
                                            totals);
    }
  }

  const u32 row = own_tile * kPackedRows + first_lane_row() + octet_index();
  UNROLL
  for (u32 b = 0; b < Batch; ++b) {
    const float total = fused(sum_octets(totals[b]), Packed<Format>::total_scale(), 0);
    if (row < args.rows && first_row + b < row_count) {
      slice.output[u64{first_row + b} * args.rows + row] = total;
    }
  }
}

}  // namespace diemux::kernels::cuda
