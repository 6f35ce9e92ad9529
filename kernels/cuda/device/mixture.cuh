#pragma once

// A warp's columns of one tile, times a batch of generated rows. The weights are read
// once, and each row gets the bits that matvec.cuh gives it.
//
// Most experts have one row, and get the one-row loop. Otherwise the rows go in pairs, on the
// weights that a trip has in its registers: more at a time would cost too many resident blocks.

#include "kernels/cuda/device/chain.cuh"
#include "kernels/cuda/device/unit_product.cuh"

namespace diemux::kernels::cuda {

DEVICE MixtureMemory& mixture_memory() {
  return view<MixtureMemory>(dynamic_shared());
}

using RowTotals = float[kExpertBatchRows][kLaneRows];

// Registers cannot be indexed, so the two pairs of rows take turns in the first place.
DEVICE void swap_pairs(RowTotals& totals) {
  static_assert(kExpertBatchRows == 4);
  UNROLL
  for (u32 i = 0; i < 2 * kLaneRows; ++i) {
    const float first = totals[i / kLaneRows][i % kLaneRows];
    totals[i / kLaneRows][i % kLaneRows] = totals[2 + i / kLaneRows][i % kLaneRows];
    totals[2 + i / kLaneRows][i % kLaneRows] = first;
  }
}

DEVICE MixtureJob& own_job() {
  return mixture_memory().jobs[warp_index()];
}
DEVICE u32* mixture_table() {
  return reinterpret_cast<u32*>(&mixture_memory() + 1);
}

template <typename Format>
class MixtureProduct {
 public:
  DEVICE void add_to(u32 first_unit, RowTotals& totals) {
    if constexpr (UnitProduct<Format>::kIsWide) {
      make_trips<&MixtureProduct::add_floats>(first_unit, totals);
    } else if (own_job().rows == 1) {
      make_trips<&MixtureProduct::add_one>(first_unit, totals);
    } else {
      make_trips<&MixtureProduct::add_pairs>(first_unit, totals);
    }
  }

 private:
  static constexpr u32 kRowFloats = kGroupUnits * kStagedUnitFloats;

  // Lanes beyond the last unit repeat the group's first, times zero.
  template <auto Trip>
  DEVICE void make_trips(u32 first_unit, RowTotals& totals) {
    const u32 end = own_job().end_unit;
    UNROLL_BY(1)
    for (u32 group = first_unit; group < end; group += kGroupUnits) {
      const bool exists = group + octet_index() < end;
      (this->*Trip)(exists ? group + octet_index() : group, exists, totals);
    }
  }

  DEVICE static const ChainPart& part() { return chain_memory().part; }
  DEVICE static float* staged() { return mixture_memory().staged[warp_index()][0][octet_index()]; }

  DEVICE static Float4 input_quad(u32 row, u32 quad, bool exists) {
    const u32 start = own_job().input_starts[row];
    return exists ? reinterpret_cast<const Float4*>(part().input)[start + quad]
                  : Float4{0, 0, 0, 0};
  }
  DEVICE static Float4 norm_quad(u32 quad) {
    return part().norm != nullptr ? reinterpret_cast<const Float4*>(part().norm)[quad]
                                  : Float4{1, 1, 1, 1};
  }

  template <u32 Rows>
  struct Inputs {
    Float4 x[Rows];
    Float4 norm;
  };

  template <u32 Rows>
  DEVICE static Inputs<Rows> load_inputs(u32 first_row, u32 unit, bool exists) {
    const u32 quad = unit * kOctetLanes + lane_index() % kOctetLanes;
    Inputs<Rows> inputs;
    UNROLL
    for (u32 b = 0; b < Rows; ++b) inputs.x[b] = input_quad(first_row + b, quad, exists);
    inputs.norm = norm_quad(quad);
    return inputs;
  }

  template <u32 Rows>
  DEVICE static void stage(const Inputs<Rows>& inputs) {
    const Float4 scales = view<Float4>(mixture_memory().scales + lane_index() % kOctetLanes * 4);
    sync_warp();
    UNROLL
    for (u32 b = 0; b < Rows; ++b)
      stage_quad<Format>(inputs.x[b], inputs.norm, scales, staged() + b * kRowFloats);
    sync_warp();
  }

  // The inputs are asked for first, since they come sooner.
  template <u32 Rows>
  DEVICE void start_trip(u32 unit, bool exists) {
    const Inputs<Rows> inputs = load_inputs<Rows>(0, unit, exists);
    product_.load(own_job().weights, unit);
    stage(inputs);
  }

  DEVICE void add_one(u32 unit, bool exists, RowTotals& totals) {
    start_trip<1>(unit, exists);
    product_.template multiply<0>(staged(), mixture_table(), view<float[1][kLaneRows]>(totals));
  }

  DEVICE void add_pairs(u32 unit, bool exists, RowTotals& totals) {
    start_trip<2>(unit, exists);
    UNROLL_BY(1)
    for (u32 row = 2;; row += 2) {
      product_.forget_unpacking();
      product_.template multiply<kRowFloats>(staged(), mixture_table(),
                                             view<float[2][kLaneRows]>(totals));
      const u32 rows = own_job().rows;
      if (rows <= 2) return;
      swap_pairs(totals);
      if (row >= rows) return;
      stage(load_inputs<2>(row, unit, exists));
    }
  }

  DEVICE void add_floats(u32 unit, bool exists, RowTotals& totals) {
    product_.load(own_job().weights, unit);
    UNROLL_BY(1)
    for (u32 quad = unit * kOctetLanes + lane_index() % 2;; quad += 2) {
      add_quarter(quad, exists, totals);
      if (quad % kOctetLanes >= kOctetLanes - 2) return;
      product_.load_quarter();
    }
  }

  // A unit's room holds a quarter of each row, and two lanes stage each.
  DEVICE void add_quarter(u32 quad, bool exists, RowTotals& totals) const {
    const u32 row = lane_index() % kOctetLanes / 2;
    const Float4 x = input_quad(row, quad, exists) * norm_quad(quad);
    sync_warp();
    view<Float4>(staged() + lane_index() % kOctetLanes * 4) = x;
    sync_warp();
    product_.template multiply_quarter<kQuarterWeights>(staged(), totals);
  }

  // Lanes without rows read what the first lane does.
  UnitProduct<Format> product_{part().units,
                               first_lane_row() < part().ticket_rows ? first_lane_row() : 0};
};

}  // namespace diemux::kernels::cuda
