// The attention that attention.cu cannot do: windows, sinks, wide or latent heads, and the rest.
// Compiled once for each KV type, as VARIANT.

#include "kernels/cuda/device/attend_decode.cuh"
#include "kernels/cuda/device/attend_prefill.cuh"

namespace diemux::kernels::cuda {
namespace {

using Kv = kv::VARIANT;
using Args = GeneralAttentionArgs;

// By a warp, into shared memory.
DEVICE void load_head(const Args& args, const float* from, bool has_norm, const float* weights,
                      float* head) {
  float squares = 0;
  UNROLL_BY(4)
  for (u32 i = lane_index(); i < args.head_size; i += kWarpLanes) {
    head[i] = load_constant(from + i);
    squares = fused(head[i], head[i], squares);
  }
  const float scale = inverse_rms(warp_reduce(squares), args.head_size, args.epsilon);
  UNROLL_BY(4)
  for (u32 i = lane_index(); has_norm && i < args.head_size; i += kWarpLanes) {
    head[i] = head[i] * scale * (weights != nullptr ? load_constant(weights + i) : 1);
  }
  sync_warp();
}

// `index` counts the head among those of all rows.
DEVICE void add_tail_and_rotate(const Args& args, const float* tails, u32 index, u32 position,
                                float* head) {
  if (tails != nullptr) {
    head += args.head_size;
    for (u32 i = lane_index(); i < args.rotary_size; i += kWarpLanes) {
      head[i] = tails[index * args.rotary_size + i];
    }
    sync_warp();
  }
  rotate_head(args, position, head);
}

DEVICE void prepare_query(const Args& args, u32 row, u32 number, float* head) {
  const u32 position = args.rows[row].position;
  const u32 index = row * args.heads + number;
  load_head(args, query_of(args, row, number), args.query_norm != nullptr, args.query_norm, head);
  add_tail_and_rotate(args, args.query_tail, index, position, head);
  const u32 periods = position / args.temperature_period;
  const float factor = fused(args.temperature, log_one_plus(static_cast<float>(periods)), 1);
  for (u32 i = lane_index(); i < args.key_size; i += kWarpLanes) {
    args.queries[index * args.key_size + i] = head[i] * factor;
  }
}

DEVICE void store_plane(const Args& args, u32 row, u32 kv_head, bool is_value, float* head) {
  const Row& place = args.rows[row];
  const u32 index = row * args.kv_heads + kv_head;
  u8* plane =
      key_plane(args, home_of(args, place.first_page, place.state), place.position, kv_head);
  if (is_value) {
    load_head(args, args.value + index * args.head_size, args.normalises_values != 0, nullptr,
              head);
    plane += args.plane_bytes;
  } else {
    load_head(args, args.key + index * args.head_size, args.key_norm != nullptr, args.key_norm,
              head);
    add_tail_and_rotate(args, args.key_tail, index, place.position, head);
  }
  UNROLL_BY(1)
  for (u32 chunk = lane_index(); chunk < args.key_size / kChunk; chunk += kWarpLanes) {
    Kv encoded = {};
    encoded.encode(head, chunk);
    encoded.store(plane, args.key_size, chunk, place.position % kPageTokens);
  }
}

}  // namespace

// Comes first, for either kind of row: a warp for each of a row's queries, keys and values.
KERNEL(DIEMUX_JOIN(prepare_heads_, VARIANT), Args, kBlockThreads, 1) {
  SHARED float heads[kBlockWarps][kGeneralMaxKeySize];
  const u32 row = block_y();
  const u32 task = block_x() * kBlockWarps + warp_index();
  if (row >= args.step->control.row_count) return;
  if (task < args.heads) return prepare_query(args, row, task, heads[warp_index()]);
  const u32 plane = task - args.heads;
  if (args.key == nullptr || plane >= args.planes * args.kv_heads) return;
  const bool is_value = plane >= args.kv_heads;
  store_plane(args, row, plane - (is_value ? args.kv_heads : 0), is_value, heads[warp_index()]);
}

// Named for the largest value that each takes.
#define GENERAL_PREFILL(size, blocks)                                                   \
  KERNEL(DIEMUX_JOIN(general_prefill##size##_, VARIANT), Args, kBlockThreads, blocks) { \
    PrefillAttention<Kv, (size) / 64, Args>(args).run();                                \
  }
GENERAL_PREFILL(64, 2)
GENERAL_PREFILL(128, 2)
GENERAL_PREFILL(256, 1)
GENERAL_PREFILL(512, 1)

// Named for the query heads that a block takes, and the largest key.
#define GENERAL_DECODE(heads, size, registers)                                              \
  KERNEL_WITHIN(DIEMUX_JOIN(general_decode##heads##x##size##_, VARIANT), Args, registers) { \
    DecodeAttention<Kv, heads, (size) / 64, Args>(args).run();                              \
  }
GENERAL_DECODE(8, 64, 168)
GENERAL_DECODE(4, 128, 168)
GENERAL_DECODE(4, 256, Kv::kBytes == kv::F16::kBytes ? 168 : 255)
GENERAL_DECODE(4, 512, 255)
GENERAL_DECODE(4, 576, 255)

}  // namespace diemux::kernels::cuda
