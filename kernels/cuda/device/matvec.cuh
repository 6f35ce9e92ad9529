#pragma once

// A matrix times one generated row, with the norm before it and the epilogue after it.
//
// A block takes a tile of 32 weight rows at a time. Each warp has one slice of the columns, or one
// of the row's experts, and its octets take every fourth unit of that. A warp stages its own
// activations, and keeps them for all of its tiles if they fit.

#include "kernels/cuda/device/chain.cuh"
#include "kernels/cuda/device/chain_results.cuh"
#include "kernels/cuda/device/unit_product.cuh"

namespace diemux::kernels::cuda {

DEVICE MatvecMemory& matvec_memory() {
  return view<MatvecMemory>(dynamic_shared());
}

DEVICE float finish_row(const ChainPart& part, const float* totals, u32 row, float previous) {
  if (part.role != PartRole::kSumsExperts)
    return product_result(part, totals, matvec_memory().squares, block_y(), row, previous);
  const auto slice_of_term = [](u32 term) { return matvec_memory().passes[term].expert_slice; };
  return experts_result(part, totals, slice_of_term, previous, addend_of(part, block_y(), row));
}

DEVICE u32 term_of(u32 pass) {
  return pass * kSlices + slice_of_warp();
}

DEVICE const u8* weights_of(u32 term, u32 tile) {
  const ChainPart& part = chain_memory().part;
  const bool is_partner = term >= kSlices && part.segment.gated_tiles != nullptr;
  tile += matvec_memory().passes[term].tiles_before;
  return (is_partner ? part.segment.gated_tiles : part.segment.tiles) + u64{tile} * part.tile_bytes;
}

// By a warp: the first of the weights that go into a tile's term.
DEVICE void prefetch_weights(u32 term, u32 tile) {
  const ChainPart& part = chain_memory().part;
  const MatvecPass& pass = matvec_memory().passes[term];
  const u32 bytes =
      smaller((pass.end_unit - pass.first_unit) * part.record_bytes, part.prefetch_bytes);
  const u32 own = lane_index() * kSectorBytes;
  const u8* weights = weights_of(term, tile);
  if (own < smaller(part.block_scales_bytes, bytes)) {
    prefetch(weights + (part.units * part.record_bytes +
                        pass.first_unit / kBlockUnits * part.block_scales_bytes + own));
  }
  weights += pass.first_unit * part.record_bytes;
  UNROLL_BY(1)
  for (u32 at = own; at < bytes; at += kWarpLanes * kSectorBytes) prefetch(weights + at);
}

template <typename Format>
class Matvec {
 public:
  DEVICE void run() const {
    fill_table<Format>(table());
    u32 tile = chain_memory().first_tile;
    for (bool is_first = true;;) {
      // Warp 0 finishes the tile, one row a lane.
      const u32 row = tile * kPackedRows + thread_index();
      const bool finishes = thread_index() < part().ticket_rows && row < part().segment.rows;
      const float previous = finishes && part().segment.epilogue != Epilogue::kStore
                                 ? load_fresh(part().segment.output + row)
                                 : 0;
      float first_total = 0;
      float last_total = 0;
      UNROLL_BY(1)
      for (u32 pass = 0; pass < part().passes; ++pass, is_first = false) {
        last_total =
            fused(multiply_tile(weights_of(term_of(pass), tile), pass, is_first),
                  Packed<Format>::total_scale() * matvec_memory().passes[term_of(pass)].weight, 0);
        if (pass == 0) first_total = last_total;
      }
      tile += part().tile_stride;
      const bool goes_on = tile < part().tiles;

      float* own = totals() + (term_of(0) * kPackedRows + first_lane_row() + octet_index());
      sync_block();  // Warp 0 may have been reading the last tile's totals.
      own[0] = first_total;
      own[kSlices * kPackedRows] = last_total;
      sync_block();
      if (finishes)
        part().segment.output[row] = finish_row(part(), totals() + lane_index(), row, previous);
      if (!goes_on) return;
    }
  }

 private:
  static constexpr u32 kBurstUnits = 16;
  using Product = UnitProduct<Format>;

  DEVICE static const ChainPart& part() { return chain_memory().part; }
  DEVICE static u32* table() { return reinterpret_cast<u32*>(&matvec_memory() + 1); }
  DEVICE static float* panel_of(u32 warp) {
    return reinterpret_cast<float*>(table() + Format::kTableWords) +
           warp * part().panel_units * kStagedUnitFloats;
  }
  DEVICE static float* panel() {
    return panel_of(warp_index()) + octet_index() * kStagedUnitFloats;
  }
  DEVICE static float* totals() { return panel_of(kBlockWarps); }

  // Stages up to kBurstUnits of units [first, end), and returns `squares` plus theirs.
  DEVICE static float stage(u32 pass, u32 first, u32 end, float* staged, float squares) {
    const u32 at = first * kOctetLanes + lane_index();
    const u32 row = matvec_memory().passes[term_of(pass)].input_row;
    const auto* input =
        reinterpret_cast<const Float4*>(part().input) + (row * part().units * kOctetLanes + at);
    const auto* norm = reinterpret_cast<const Float4*>(part().norm);
    const u32 quads = (end - first) * kOctetLanes;
    // All loads travel together. These are plain ones, which need no address each.
    Float4 x[kBurstUnits / kGroupUnits] = {};
    Float4 weights[kBurstUnits / kGroupUnits];
    UNROLL
    for (u32 n = 0; n < kBurstUnits / kGroupUnits; ++n) {
      const bool exists = n * kWarpLanes + lane_index() < quads;
      weights[n] = Float4{1, 1, 1, 1};
      if (exists) x[n] = load_fresh(input + n * kWarpLanes);
      if (exists && norm != nullptr) weights[n] = (norm + at)[n * kWarpLanes];
    }
    const Float4 scales = quad_scales<Format>();
    UNROLL
    for (u32 n = 0; n < kBurstUnits / kGroupUnits; ++n) {
      if (n % 2 == 0 && n > 0 && n * kWarpLanes >= quads) break;
      squares = add_squares(x[n], squares);
      stage_quad<Format>(x[n], weights[n], scales, staged + n * kGroupUnits * kStagedUnitFloats);
    }
    return squares;
  }

  // The warp's total, as sum_octets() gives it.
  DEVICE float multiply_tile(const u8* tile, u32 pass, bool is_first) const {
    const bool stages =
        is_first || end_unit_ - first_unit_ > part().panel_units || part().expert_terms > kSlices;
    float totals[1][kLaneRows] = {};
    float squares = 0;
    // Lanes without rows read what the first lane does.
    Product product(part().units, first_lane_row() < part().ticket_rows ? first_lane_row() : 0);
    UNROLL_BY(1)
    for (u32 first = first_unit_; first < end_unit_; first += part().panel_units) {
      const u32 end = smaller(first + part().panel_units, end_unit_);
      if (stages) {
        sync_warp();
        UNROLL_BY(1)
        for (u32 from = first; from < end; from += kBurstUnits) {
          squares = stage(pass, from, end, panel() + (from - first) * kStagedUnitFloats, squares);
        }
        sync_warp();
      }
      const float* staged = panel();
      UNROLL_BY(1)
      for (u32 unit = first + octet_index(); unit < end; unit += kGroupUnits) {
        product.load(tile, unit);
        product.template multiply<0>(staged, table(), totals);
        staged += kGroupUnits * kStagedUnitFloats;
      }
    }
    if (is_first && part().norm != nullptr) {
      squares = warp_reduce(squares);
      if (lane_index() == 0) matvec_memory().squares[slice_of_warp()] = squares;
    }
    return sum_octets(totals[0]);
  }

  const u32 first_unit_ = matvec_memory().passes[slice_of_warp()].first_unit;
  const u32 end_unit_ = matvec_memory().passes[slice_of_warp()].end_unit;
};

}  // namespace diemux::kernels::cuda
