#pragma once

// Attention for prompt rows, with a running softmax and so no buffer of scores.
//
// A block takes 64 queries of one span and one KV head (rows times the heads of the group), and
// meets the keys 64 at a time; a thread has 4 queries by 4 keys, then 4 queries by 4 dimensions of
// each slab of 64. Key tiles are aligned to absolute positions, and a tile beyond a query's
// position changes none of its bits, so chunking does not show in the result.

#include "kernels/cuda/device/kv_cache.cuh"

namespace diemux::kernels::cuda {

template <typename Kv, u32 Slabs, typename Args = AttentionArgs>
class PrefillAttention {
 public:
  DEVICE explicit PrefillAttention(const Args& args)
      : args_(args), group_(args.heads / args.kv_heads) {}

  DEVICE void run() {
    if (!find_queries()) return;
    if constexpr (kIsGeneral<Args>) begin_sums();
    const u32 end = last_visible(kPrefillTile - 1) + 1;
    for (u32 first = start() / kPrefillTile * kPrefillTile; first < end; first += kPrefillTile) {
      const u8* keys = key_plane(args_, home_, first, block_y());
      float scores[4][4] = {};
      UNROLL_BY(1)
      for (u32 slab = 0; slab * kPrefillTile < key_size(args_); ++slab) {
        stage_queries_and_keys(keys, first, end, slab);
        multiply(scores);
      }
      soften(first, scores);
      UNROLL
      for (u32 slab = 0; slab < Slabs; ++slab) {
        stage_values(keys + value_offset(args_), first, end, slab);
        if (slab == 0) stage_weights(scores);
        sync_block();
        multiply(sums_[slab]);
      }
    }
    write_output();
  }

 private:
  static constexpr u32 kSide = kPrefillTile / 4;
  static constexpr u32 kStride = kPrefillTile + 4;
  static constexpr u32 kThreadChunks = kPrefillTile / kChunk * kPrefillTile / kBlockThreads;

  // Both products are the sum over n of left[n][query] * right[n][column].
  struct Shared {
    float left[kPrefillTile][kStride];
    float right[kPrefillTile][kStride];
  };
  DEVICE static Shared& shared() {
    SHARED Shared memory;
    return memory;
  }
  DEVICE static u32 patch_query() { return thread_index() / kSide * 4; }
  DEVICE static u32 patch_column() { return thread_index() % kSide * 4; }
  // A thread loads these chunks of a slab, for one query and one key.
  DEVICE static u32 loaded_item() { return thread_index() % kPrefillTile; }
  DEVICE static u32 loaded_chunk(u32 n) {
    return thread_index() / kPrefillTile * kThreadChunks + n;
  }

  // The latest queries have the most keys, so they take the first blocks.
  DEVICE bool find_queries() {
    const StepControl& control = args_.step->control;
    u32 tile = blocks_x() - 1 - block_x();
    for (u32 s = 0; s < control.span_count; ++s) {
      const Span& span = control.spans[s];
      const u32 tiles = divide_up(span.row_count * group_, kPrefillTile);
      if (tile < tiles) {
        first_query_ = tile * kPrefillTile;
        last_query_ = span.row_count * group_ - 1;
        first_row_ = span.first_row;
        first_position_ = span.position;
        home_ = home_of(args_, span.first_page, span.state);
        return true;
      }
      tile -= tiles;
    }
    return false;
  }

  // Queries beyond the span repeat its last.
  DEVICE u32 in_span(u32 query) const { return smaller(first_query_ + query, last_query_); }
  DEVICE u32 position_of(u32 query) const { return first_position_ + in_span(query) / group_; }
  DEVICE u32 row_of(u32 query) const { return first_row_ + in_span(query) / group_; }
  DEVICE u32 head_of(u32 query) const { return block_y() * group_ + in_span(query) % group_; }
  DEVICE u32 offset_of(u32 query, u32 size) const {
    return (row_of(query) * args_.heads + head_of(query)) * size;
  }

  // The first key that any of the block's queries sees.
  DEVICE u32 start() const { return first_visible(args_, position_of(0)); }
  DEVICE u32 last_visible(u32 query) const {
    if constexpr (kIsGeneral<Args>) {
      if (args_.sees_whole_span != 0) return first_position_ + last_query_ / group_;
    }
    return position_of(query);
  }
  DEVICE const float* queries() const {
    if constexpr (kIsGeneral<Args>) return args_.queries;
    return args_.scratch;
  }

  // A query may see nothing of its first tiles, so its peak starts finite.
  DEVICE void begin_sums() {
    constexpr float kBelowAnyScore = -1e30F;
    UNROLL
    for (u32 q = 0; q < 4; ++q) {
      const bool has_sink = args_.sinks != nullptr;
      peaks_[q] = has_sink ? args_.sinks[head_of(patch_query() + q)] : kBelowAnyScore;
      totals_[q] = has_sink && patch_column() == 0 ? 1 : 0;
    }
  }

  // Zero beyond the head or the keys: what lies there may be NaN.
  DEVICE Kv load_chunk(const u8* plane, u32 chunk, u32 position, u32 end) const {
    Kv loaded{};
    if (chunk * kChunk < key_size(args_) && position < end && position >= start()) {
      loaded.load(plane, key_size(args_), chunk, position % kPageTokens);
    }
    return loaded;
  }

  DEVICE void stage_queries_and_keys(const u8* keys, u32 first, u32 end, u32 slab) const {
    const float* query = queries() + offset_of(loaded_item(), key_size(args_));
    Kv key[kThreadChunks];
    Float4 quads[2 * kThreadChunks] = {};
    UNROLL
    for (u32 n = 0; n < kThreadChunks; ++n) {
      const u32 chunk = slab * (kPrefillTile / kChunk) + loaded_chunk(n);
      key[n] = load_chunk(keys, chunk, first + loaded_item(), end);
      if (chunk * kChunk >= key_size(args_)) continue;
      quads[2 * n] = load_constant(&view<Float4>(query + chunk * kChunk));
      quads[2 * n + 1] = load_constant(&view<Float4>(query + chunk * kChunk + 4));
    }
    sync_block();
    UNROLL
    for (u32 i = 0; i < kThreadChunks * kChunk; ++i) {
      shared().left[loaded_chunk(0) * kChunk + i][loaded_item()] = quads[i / 4][i % 4];
      shared().right[loaded_chunk(0) * kChunk + i][loaded_item()] = key[i / kChunk][i % kChunk];
    }
    sync_block();
  }

  // The second product takes key 4a + b as its line 16b + a, which spreads stores over the banks.
  DEVICE void stage_values(const u8* values, u32 first, u32 end, u32 slab) const {
    const u32 key = loaded_item() % kSide * 4 + loaded_item() / kSide;
    Kv loaded[kThreadChunks];
    UNROLL
    for (u32 n = 0; n < kThreadChunks; ++n) {
      loaded[n] =
          load_chunk(values, slab * (kPrefillTile / kChunk) + loaded_chunk(n), first + key, end);
    }
    sync_block();
    UNROLL
    for (u32 i = 0; i < kThreadChunks * kChunk; i += 4) {
      const Kv& chunk = loaded[i / kChunk];
      const u32 j = i % kChunk;
      view<Float4>(&shared().right[loaded_item()][loaded_chunk(0) * kChunk + i]) =
          Float4{chunk[j], chunk[j + 1], chunk[j + 2], chunk[j + 3]};
    }
  }

  DEVICE static void stage_weights(const float (&weights)[4][4]) {
    UNROLL
    for (u32 k = 0; k < 4; ++k) {
      view<Float4>(&shared().left[k * kSide + patch_column() / 4][patch_query()]) =
          Float4{weights[0][k], weights[1][k], weights[2][k], weights[3][k]};
    }
  }

  DEVICE static void multiply(float (&patch)[4][4]) {
    UNROLL_BY(16)
    for (u32 n = 0; n < kPrefillTile; ++n) {
      const Float4 left = view<Float4>(&shared().left[n][patch_query()]);
      const Float4 right = view<Float4>(&shared().right[n][patch_column()]);
      UNROLL
      for (u32 i = 0; i < 16; ++i) {
        patch[i / 4][i % 4] = fused(left[i / 4], right[i % 4], patch[i / 4][i % 4]);
      }
    }
  }

  // Turns the scores into weights, and rescales what has been summed so far.
  DEVICE void soften(u32 first, float (&scores)[4][4]) {
    UNROLL
    for (u32 q = 0; q < 4; ++q) {
      const u32 last = last_visible(patch_query() + q);
      const u32 earliest = first_visible(args_, last);
      float peak = peaks_[q];
      UNROLL
      for (u32 k = 0; k < 4; ++k) {
        const u32 key = first + patch_column() + k;
        const bool is_visible = key <= last && key >= earliest;
        scores[q][k] = is_visible ? scores[q][k] * args_.score_scale : -kInfinity;
        peak = larger(peak, scores[q][k]);
      }
      peak = warp_reduce<Max>(peak, kSide);
      const float factor = exponential(peaks_[q] - peak);
      peaks_[q] = peak;
      totals_[q] *= factor;
      UNROLL
      for (u32 k = 0; k < 4; ++k) {
        scores[q][k] = exponential(scores[q][k] - peak);
        totals_[q] += scores[q][k];
      }
      UNROLL
      for (u32 i = 0; i < 4 * Slabs; ++i) sums_[i / 4][q][i % 4] *= factor;
    }
  }

  DEVICE void write_output() const {
    UNROLL
    for (u32 q = 0; q < 4; ++q) {
      const u32 query = patch_query() + q;
      const float scale = divide(1, warp_reduce(totals_[q], kSide));
      UNROLL
      for (u32 slab = 0; slab < Slabs; ++slab) {
        const u32 at = slab * kPrefillTile + patch_column();
        if (first_query_ + query > last_query_ || at >= args_.head_size) continue;
        Float4 result;
        UNROLL
        for (u32 j = 0; j < 4; ++j) {
          result[j] =
              sums_[slab][q][j] * scale * output_gate(args_, row_of(query), head_of(query), at + j);
        }
        view<Float4>(args_.output + offset_of(query, args_.head_size) + at) = result;
      }
    }
  }

  const Args& args_;
  const u32 group_;
  u32 first_query_ = 0;
  u32 last_query_ = 0;
  u32 first_row_ = 0;
  u32 first_position_ = 0;
  u32 home_ = 0;
  float peaks_[4] = {-kInfinity, -kInfinity, -kInfinity, -kInfinity};
  float totals_[4] = {};  // Over this thread's keys.
  float sums_[Slabs][4][4] = {};
};

}  // namespace diemux::kernels::cuda
