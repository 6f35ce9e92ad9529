#pragma once

// What weight row `row` comes to for the step's row `step_row`, from the warps' totals. Those are
// kPackedRows floats apart, and `previous` is what the output holds.

#include "kernels/cuda/chain_arguments.h"
#include "kernels/cuda/device/segments.cuh"

namespace diemux::kernels::cuda {

DEVICE float product_result(const ChainPart& part, const float* totals, const float* squares,
                            u32 step_row, u32 row, float previous) {
  const float scale = part.norm == nullptr ? 1
                                           : inverse_rms(sum_slices(squares),
                                                         part.units * kUnitWeights, part.epsilon);
  const float result =
      finish_output(part.segment, step_row, row, previous, sum_slices(totals, kPackedRows) * scale);
  if (part.segment.gated_tiles == nullptr) return result;
  return silu(result) * (sum_slices(totals + kSlices * kPackedRows, kPackedRows) * scale);
}

DEVICE float addend_of(const ChainPart& part, u32 step_row, u32 row) {
  return part.addend != nullptr ? load_fresh(part.addend + (step_row * part.segment.rows + row))
                                : 0;
}

template <typename SliceOfTerm>
DEVICE float experts_result(const ChainPart& part, const float* totals, SliceOfTerm slice_of_term,
                            float previous, float addend) {
  float sums[kSlices] = {};
  UNROLL_BY(4)
  for (u32 term = 0; term < part.expert_terms; ++term) {
    add_to_slice(sums, slice_of_term(term), totals[term * kPackedRows]);
  }
  return (previous + sum_slices(sums)) + addend;
}

}  // namespace diemux::kernels::cuda
