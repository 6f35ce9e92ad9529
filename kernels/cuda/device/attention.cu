// The kernels for plain attention. Compiled once for each KV type, as VARIANT.

#include "kernels/cuda/device/attend_decode.cuh"
#include "kernels/cuda/device/attend_prefill.cuh"

namespace diemux::kernels::cuda {
namespace {

using Kv = kv::VARIANT;

// Three blocks fit in 168 each, which is too few for the other types' largest kernels.
constexpr u32 kRegisters = Kv::kBytes == kv::F16::kBytes ? 168 : 255;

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
  RawHead(args, query_of(args, row, task), args.query_norm).normalise(args, head);
  rotate_head(args, args.rows[row].position, head);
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

// Named for the query heads that a block takes, and the largest head size.
#define ATTEND_DECODE(heads, size, registers)                                          \
  KERNEL_WITHIN(DIEMUX_JOIN(attend_decode##heads##x##size##_, VARIANT), AttentionArgs, \
                registers) {                                                           \
    DecodeAttention<Kv, heads, (size) / 64>(args).run();                               \
  }
ATTEND_DECODE(1, 64, 80)
ATTEND_DECODE(1, 128, 80)
ATTEND_DECODE(1, 256, 128)
ATTEND_DECODE(4, 64, 128)
ATTEND_DECODE(4, 128, Kv::kBytes == kv::F16::kBytes ? 128 : 168)
ATTEND_DECODE(4, 256, kRegisters)
ATTEND_DECODE(8, 64, 168)
ATTEND_DECODE(8, 128, kRegisters)
ATTEND_DECODE(8, 256, kRegisters)

}  // namespace diemux::kernels::cuda
