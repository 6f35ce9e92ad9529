// Every attention kernel for one KV type. Compiled once for each, as VARIANT.

#include "kernels/cuda/device/attend_decode.cuh"
#include "kernels/cuda/device/attend_prefill.cuh"

namespace diemux::kernels::cuda {
namespace {

using Kv = kv::VARIANT;

}  // namespace

// Before prefill attention: a warp for each of a row's queries, keys and values.
KERNEL(DIEMUX_JOIN(rotate_and_store_, VARIANT), AttentionArgs, kBlockThreads, 1) {
  SHARED float heads[kBlockWarps][kAttentionMaxHeadSize];
  const u32 row = block_y();
  const u32 task = block_x() * kBlockWarps + warp_index();
  if (row >= args.step->control.row_count || task >= args.heads + 2 * args.kv_heads) return;
  float* head = heads[warp_index()];
  if (task >= args.heads) {
    return store_head<Kv>(args, row, (task - args.heads) / 2, (task - args.heads) % 2 == 1, head);
  }
  prepare_query(args, row, args.rows[row].position, task, head);
  for (u32 i = lane_index(); i < args.head_size; i += kWarpLanes) {
    args.scratch[(row * args.heads + task) * args.head_size + i] = head[i];
  }
}

// Named for the largest head size that each takes.
KERNEL(DIEMUX_JOIN(attend_prefill64_, VARIANT), AttentionArgs, kBlockThreads, 2) {
  PrefillAttention<Kv, 1>(args).run();
}
KERNEL(DIEMUX_JOIN(attend_prefill128_, VARIANT), AttentionArgs, kBlockThreads, 2) {
  PrefillAttention<Kv, 2>(args).run();
}
KERNEL(DIEMUX_JOIN(attend_prefill256_, VARIANT), AttentionArgs, kBlockThreads, 1) {
  PrefillAttention<Kv, 4>(args).run();
}

// Named for the query heads that a block takes.
KERNEL(DIEMUX_JOIN(attend_decode1_, VARIANT), AttentionArgs, kBlockThreads, 3) {
  DecodeAttention<Kv, 1>(args).run();
}
KERNEL(DIEMUX_JOIN(attend_decode4_, VARIANT), AttentionArgs, kBlockThreads, 2) {
  DecodeAttention<Kv, 4>(args).run();
}
KERNEL(DIEMUX_JOIN(attend_decode8_, VARIANT), AttentionArgs, kBlockThreads, 1) {
  DecodeAttention<Kv, 8>(args).run();
}

}  // namespace diemux::kernels::cuda
