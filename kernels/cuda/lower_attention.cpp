#include "kernels/cuda/lower_attention.h"

#include <fmt/core.h>

#include <algorithm>

#include "kernels/ops/k80_times.h"
#include "kernels/ops/rounding.h"

namespace diemux::kernels::cuda {
namespace {

const char* kv_variant(KvType type) {
  return type == KvType::kF16 ? "F16" : type == KvType::kF32 ? "F32" : "Q8_0";
}

// The plain kernels read only its first part.
GeneralAttentionArgs arguments(const LoadedProgram& loaded, const Attention& op,
                               std::size_t index) {
  const Program& program = loaded.program;
  const std::uint64_t pool = loaded.addresses.pools[keeper_of(program.operations, index)];
  const AttentionArgs plain{.step = loaded.scratch<StepState>(kStep),
                            .rows = loaded.scratch<Row>(kRows),
                            .query = loaded.buffer(op.query),
                            .key = loaded.buffer(op.key),
                            .value = loaded.buffer(op.value),
                            .output = loaded.buffer(op.output),
                            .query_norm = loaded.vector(op.query_norm),
                            .key_norm = loaded.vector(op.key_norm),
                            .frequencies = loaded.vector(op.frequencies),
                            .pages = reinterpret_cast<std::uint8_t*>(pool),
                            .scratch = loaded.scratch<float>(kWork),
                            .arrivals = loaded.scratch<std::uint32_t>(kArrivals),
                            .plane_bytes = kv_plane_bytes(op, program.capacity.kv_type),
                            .heads = op.heads,
                            .kv_heads = op.kv_heads,
                            .head_size = op.head_size,
                            .rotary_size = op.rotary_size,
                            .rotates_halves = op.pairs == RopePairs::kHalves,
                            .gated = op.gated != 0,
                            .epsilon = op.epsilon,
                            .score_scale = op.score_scale()};
  GeneralAttentionArgs args{plain};
  args.query_tail = loaded.buffer(op.query_tail);
  args.key_tail = loaded.buffer(op.key_tail);
  args.sinks = loaded.vector(op.sinks);
  args.queries = loaded.scratch<float>(kNormed);
  args.key_size = op.key_size();
  args.planes = op.is_latent() ? 1 : 2;
  args.window = op.window > 0 ? op.window : UINT32_MAX;
  args.ring_pages = op.window > 0 ? window_pages(op, program.capacity) : 0;
  args.sees_whole_span = op.sees_whole_span;
  args.normalises_values = op.normalises_values;
  args.temperature = op.temperature;
  args.temperature_period = op.temperature_period;
  return args;
}

Grid decode_grid(const Attention& op, const Capacity& capacity, std::uint32_t rows) {
  const std::uint32_t heads = block_heads(op);
  // A window may begin anywhere in a tile.
  const std::uint32_t keys =
      op.window > 0 ? std::min(op.window, capacity.context) + kDecodeTileKeys : capacity.context;
  return {op.kv_heads * divide_up(op.heads / op.kv_heads, heads),
          std::min(most_splits(heads), divide_up(keys, least_split_tiles(heads) * kDecodeTileKeys)),
          rows};
}

}  // namespace

std::vector<Launch> lower_attention(const LoadedProgram& loaded, Bucket bucket, std::size_t index,
                                    bool only_stores) {
  const auto& op = std::get<Attention>(loaded.program.operations[index]);
  const Capacity& capacity = loaded.program.capacity;
  const GeneralAttentionArgs args = arguments(loaded, op, index);
  const bool is_plain = k80::is_plain(op);
  std::vector<Launch> launches;
  const auto add = [&](const std::string& stem, Grid grid) {
    launches.emplace_back(KernelName{is_plain ? "attention" : "general_attention", stem,
                                     kv_variant(capacity.kv_type)},
                          grid, kBlockThreads, args);
  };

  const bool is_decode = bucket.kind == RowKind::kDecode;
  // A run's rows read each other's keys, which must then come from an earlier kernel.
  const bool has_runs =
      bucket.phase >= Phase::kModelWithRuns && bucket.phase != Phase::kPass && bucket.max_rows > 1;
  if (!is_plain || !is_decode || only_stores || has_runs) {
    add(is_plain ? "rotate_and_store" : "prepare_heads",
        {divide_up(op.heads + 2 * op.kv_heads, kBlockWarps), bucket.max_rows});
  }
  if (only_stores) return launches;
  const char* family = is_plain ? "attend" : "general";
  if (is_decode) {
    add(fmt::format("{}_decode{}x{}", family, block_heads(op), kernel_head_size(op.key_size())),
        decode_grid(op, capacity, bucket.max_rows));
  } else {
    // Each span may end in a partly filled tile.
    add(fmt::format("{}_prefill{}", family, kernel_head_size(op.head_size)),
        {bucket.max_rows * (op.heads / op.kv_heads) / kPrefillTile + kMaxSpans, op.kv_heads});
  }
  return launches;
}

}  // namespace diemux::kernels::cuda
