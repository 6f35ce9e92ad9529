#pragma once

// What the matrix products share.

#include "kernels/cuda/device/math.cuh"
#include "kernels/cuda/product_arguments.h"

namespace diemux::kernels::cuda {

DEVICE u32 segment_of(const Segment (&segments)[kMaxSegments], u32 block) {
  u32 index = 0;
  UNROLL
  for (u32 s = 1; s < kMaxSegments; ++s) index += block >= segments[s].first_block;
  return index;
}

// Both fields are read before the choice. Choosing between their addresses would make clang copy
// the kernel's argument to local memory.
template <typename T>
DEVICE T either(bool takes_second, T first, T second) {
  return takes_second ? second : first;
}

// `previous` is what the output holds; kStore ignores it.
DEVICE float apply_epilogue(Epilogue epilogue, float previous, float value) {
  if (epilogue == Epilogue::kAdd) return previous + value;
  return epilogue == Epilogue::kGate ? silu(previous) * value : value;
}

// `value` is weight row `row` times input row `input_row`.
DEVICE float finish_output(const Segment& segment, u32 input_row, u32 row, float previous,
                           float value) {
  if (segment.bias != nullptr) value += segment.bias[row];
  if (segment.sigmoid_scale != nullptr)
    value *= sigmoid(load_fresh(segment.sigmoid_scale + input_row));
  return apply_epilogue(segment.epilogue, previous, value);
}

// Puts the format's lookup table in shared memory. All of the block's threads must call this.
template <typename Format>
DEVICE void fill_table(u32* table) {
  if constexpr (Format::kTableWords > 0) {
    for (u32 i = thread_index(); i < Format::kTableWords; i += block_threads()) {
      table[i] = Format::table_word(static_cast<int>(i));
    }
    sync_block();
  }
}

template <typename Format>
DEVICE const u32* shared_table() {
  if constexpr (Format::kTableWords == 0) {
    return nullptr;
  } else {
    SHARED u32 table[Format::kTableWords];
    fill_table<Format>(table);
    return table;
  }
}

}  // namespace diemux::kernels::cuda
