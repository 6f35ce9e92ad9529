#pragma once

// What the two matrix products share.

#include "kernels/cuda/device/math.cuh"
#include "kernels/cuda/packing.h"

namespace diemux::kernels::cuda {

DEVICE u32 segment_of(const Segment (&segments)[kMaxSegments], u32 item) {
  u32 index = 0;
  UNROLL
  for (u32 s = 1; s < kMaxSegments; ++s) index += item >= segments[s].first_item;
  return index;
}

// `previous` is what the output holds; kStore ignores it.
DEVICE float apply_epilogue(Epilogue epilogue, float previous, float value) {
  if (epilogue == Epilogue::kAdd) return previous + value;
  return epilogue == Epilogue::kGate ? silu(previous) * value : value;
}

// The format's lookup table, in shared memory. All of the block's threads must call this.
template <typename Format>
DEVICE const u32* shared_table() {
  if constexpr (Format::kTableWords == 0) {
    return nullptr;
  } else {
    SHARED u32 table[Format::kTableWords];
    for (u32 i = thread_index(); i < Format::kTableWords; i += block_threads()) {
      table[i] = Format::table_word(static_cast<int>(i));
    }
    sync_block();
    return table;
  }
}

}  // namespace diemux::kernels::cuda
