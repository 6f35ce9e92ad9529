#pragma once

// Attention for generated rows, in one kernel: rotate, store, attend, combine. For general
// attention, an earlier kernel has done the first two, and the row's own key is one like the
// others.
//
// A block takes up to `Heads` query heads of one KV head, so that it reads each key once for all
// of them, and one split of the earlier positions. The splits depend on the position alone. The
// last split begins with the row's own key and value. The block that finishes last combines them.
//
// Keys and values take turns in one set of registers: each is loaded as the one before is used up.

#include "kernels/cuda/device/kv_cache.cuh"

namespace diemux::kernels::cuda {

// For keys of up to 64 * KeySlabs dimensions.
template <typename Kv, u32 Heads, u32 KeySlabs, typename Args = AttentionArgs>
class DecodeAttention {
 public:
  DEVICE explicit DecodeAttention(const Args& args)
      : args_(args), chunks_(key_size(args) / kChunk) {
    const u32 group = args.heads / args.kv_heads;
    const u32 blocks_per_group = divide_up(group, Heads);
    const u32 first_in_group = block_x() % blocks_per_group * Heads;
    kv_head_ = block_x() / blocks_per_group;
    first_head_ = kv_head_ * group + first_in_group;
    head_count_ = smaller(group - first_in_group, Heads);
  }

  DEVICE void run() {
    const u32 position = args_.rows[row()].position;
    const u32 home = home_of(args_, args_.rows[row()].first_page, args_.rows[row()].state);
    if (row() >= args_.step->control.row_count) return;
    start_ = first_visible(args_, position);
    const u32 base = start_ / kDecodeTileKeys * kDecodeTileKeys;
    const u32 stored = position + (kIsGeneral<Args> ? 1 : 0);
    const u32 tiles = divide_up(stored - base, kDecodeTileKeys);
    const u32 even_share = divide_up(tiles, most_splits(Heads));
    const u32 split_tiles =
        even_share > least_split_tiles(Heads) ? even_share : least_split_tiles(Heads);
    const u32 splits = tiles == 0 ? 1 : divide_up(tiles, split_tiles);
    if (split() >= splits) return;
    const u32 first = base + split() * split_tiles * kDecodeTileKeys;
    const u32 end = smaller(first + split_tiles * kDecodeTileKeys, stored);

    const u8* keys = key_plane(args_, home, first, kv_head_);
    if constexpr (kIsGeneral<Args>) {
      load_first_keys(keys, first, end);
      take_prepared();
    } else {
      // Loaded before the keys, which it would otherwise wait behind.
      const RawHead query(args_, query_of(args_, row(), head_of_warp()), args_.query_norm);
      if (lane_index() < args_.rotary_size / 2) prefetch(args_.frequencies + lane_index());
      if (first < end) load_first_keys(keys, first, end);
      prepare(query, position, /*takes_own=*/end == position);
    }
    UNROLL_BY(1)
    for (u32 at = first; at < end; at += kDecodeTileKeys) {
      const u32 next = at + kDecodeTileKeys;
      const u8* next_keys = key_plane(args_, home, smaller(next, end - 1), kv_head_);
      const u8* values = keys + value_offset(args_);
      score(keys, values, at, end);
      sync_block();
      if (warp_index() < Heads) soften(at, end - at);
      sync_block();
      if constexpr (kParts > 1) weigh_in_parts(values, next_keys, next, end);
      if constexpr (kParts == 1) weigh(values, next_keys, next, end);
      keys = next_keys;
    }
    gather_sums();
    if (splits == 1) return write_output();
    write_partial();
    if (arrives_last(args_.arrivals + row() * args_.heads + first_head_, splits)) combine(splits);
  }

 private:
  // The registers hold this many slabs of 64 dimensions. A wider head passes through them in parts.
  static constexpr u32 kHeldSlabs = KeySlabs < 4 ? KeySlabs : 4;
  static constexpr u32 kParts = KeySlabs / kHeldSlabs;  // Of a value.
  static constexpr u32 kSize = 64 * kHeldSlabs * kParts;
  static constexpr u32 kLoads = 2 * kHeldSlabs;  // A thread's chunks of a tile's keys or values.
  static constexpr u32 kKeyLanes = kDecodeTileKeys / kLoads;

  struct Shared {
    float heads[Heads][64 * KeySlabs];  // The queries, and at the end the results.
    float own_pair[2][kIsGeneral<Args> ? 4 : kSize];
    Float2 scores[Heads][kBlockWarps][kWarpLanes];  // Over each warp's chunks.
    float weights[kDecodeTileKeys][Heads];
    float factors[Heads];
  };
  DEVICE static Shared& shared() {
    SHARED Shared memory;
    return memory;
  }
  DEVICE static u32 split() { return block_y(); }
  DEVICE static u32 row() { return block_z(); }

  DEVICE u32 head_of_warp() const { return first_head_ + smaller(warp_index(), head_count_ - 1); }

  // In scoring, a thread has two keys and every eighth chunk. In weighing, it has one chunk and
  // every kKeyLanes-th key. Outside the split, the window or the head, it repeats the nearest.
  DEVICE static u32 key_chunk(u32 n) { return n / 2 * kBlockWarps + warp_index(); }
  DEVICE static u32 value_chunk(u32 part = 0) {
    return part * kHeldSlabs * kBlockWarps + thread_index() / kKeyLanes;
  }
  DEVICE static u32 value_key(u32 n) { return n * kKeyLanes + thread_index() % kKeyLanes; }
  DEVICE void load(Kv& into, const u8* plane, u32 chunk, u32 position, u32 end) const {
    u32 token = smaller(position, end - 1) % kPageTokens;
    if constexpr (kIsGeneral<Args>) token = position < start_ ? start_ % kPageTokens : token;
    // A wide head has too many chunks for each to keep its offset in a register.
    const u32 chunks = kParts > 1 ? unhoisted(chunks_) : chunks_;
    into.load(plane, key_size(args_), smaller(chunk, chunks - 1), token);
  }
  DEVICE static u32 key_position(u32 n, u32 first) {
    return first + n % 2 * kWarpLanes + lane_index();
  }
  DEVICE void load_key(u32 n, const u8* keys, u32 first, u32 end) {
    load(loaded_[n], keys, key_chunk(n), key_position(n, first), end);
  }

  DEVICE void load_first_keys(const u8* keys, u32 first, u32 end) {
    UNROLL
    for (u32 n = 0; n < kLoads; ++n) load_key(n, keys, first, end);
  }

  // The first split begins with the sink.
  DEVICE void take_prepared() {
    if (warp_index() < Heads) {
      const float* query = args_.queries + (row() * args_.heads + head_of_warp()) * args_.key_size;
      UNROLL
      for (u32 n = 0; n < KeySlabs; ++n) {
        const u32 i = 64 * n + 2 * lane_index();
        view<Word2>(&shared().heads[warp_index()][i]) =
            i < args_.key_size ? load_constant(&view<Word2>(query + i)) : Word2{0, 0};
      }
      if (args_.sinks != nullptr && split() == 0) {
        peak_ = args_.sinks[head_of_warp()];
        lane_sum_ = lane_index() == 0 ? 1 : 0;
      }
    }
    sync_block();
  }

  // Blocks that share a KV head each store the new key and value: the same bytes.
  DEVICE void prepare(const RawHead& raw_query, u32 position, bool takes_own) {
    if (warp_index() < Heads) {
      float* query = shared().heads[warp_index()];
      raw_query.normalise(args_, query);
      rotate_head(args_, position, query);
      for (u32 i = args_.head_size + lane_index(); i < kSize; i += kWarpLanes) query[i] = 0;
    }
    const u32 from_last = kBlockWarps - 1 - warp_index();
    if (takes_own && from_last < 2) {
      store_head<Kv>(args_, row(), kv_head_, from_last == 1, shared().own_pair[from_last]);
    }
    sync_block();
    if (!takes_own) return;
    if (warp_index() < Heads) {
      float score = 0;
      for (u32 i = lane_index(); i < args_.head_size; i += kWarpLanes) {
        score = fused(shared().heads[warp_index()][i], shared().own_pair[0][i], score);
      }
      peak_ = warp_reduce(score) * args_.score_scale;
      // One, unless the score is not finite.
      lane_sum_ = lane_index() == 0 ? exponential(peak_ - peak_) : 0;
    }
    if (value_key(0) != 0 || value_chunk() >= chunks_) return;
    UNROLL
    for (u32 i = 0; i < Heads * kChunk; ++i) {
      sums_[0][i / kChunk][i % kChunk] = shared().own_pair[1][value_chunk() * kChunk + i % kChunk];
    }
  }

  DEVICE static void score_chunk(const Kv& one, const Kv& other, u32 chunk,
                                 Float2 (&scores)[Heads]) {
    UNROLL
    for (u32 i = 0; i < kChunk; i += 2) {
      const float k[2][2] = {{one[i], one[i + 1]}, {other[i], other[i + 1]}};
      UNROLL
      for (u32 h = 0; h < Heads; ++h) {
        const Float2 q = view<Float2>(&shared().heads[h][chunk * kChunk + i]);
        UNROLL
        for (u32 j = 0; j < 4; ++j) {
          scores[h][j % 2] = fused(q[j / 2], k[j % 2][j / 2], scores[h][j % 2]);
        }
      }
    }
  }

  DEVICE void score(const u8* keys, const u8* values, u32 first, u32 end) {
    Float2 scores[Heads] = {};
    if constexpr (kParts > 1) {
      score_in_parts(keys, values, first, end, scores);
    } else {
      UNROLL
      for (u32 n = 0; n < kLoads; n += 2) {
        score_chunk(loaded_[n], loaded_[n + 1], key_chunk(n), scores);
        load(loaded_[n], values, value_chunk(), first + value_key(n), end);
        load(loaded_[n + 1], values, value_chunk(), first + value_key(n + 1), end);
      }
    }
    UNROLL
    for (u32 h = 0; h < Heads; ++h) shared().scores[h][warp_index()][lane_index()] = scores[h];
  }

  DEVICE void score_in_parts(const u8* keys, const u8* values, u32 first, u32 end,
                             Float2 (&scores)[Heads]) {
    constexpr bool kHasTail = 64 * KeySlabs > kSize;
    Kv tail[2] = {};
    UNROLL
    for (u32 n = 0; kHasTail && n < 2; ++n) {
      load(tail[n], keys, key_chunk(kParts * kLoads), key_position(n, first), end);
    }
    // Unrolled, it would load the next part at once, into registers that there are not.
    UNROLL_BY(1)
    for (u32 part = 0; part < kParts; ++part) {
      const bool is_last = part + 1 == kParts;
      UNROLL
      for (u32 n = 0; n < kLoads; n += 2) {
        score_chunk(loaded_[n], loaded_[n + 1], key_chunk(part * kLoads + n), scores);
        UNROLL
        for (u32 m = n; m < n + 2; ++m) {
          load(loaded_[m], is_last ? values : keys,
               is_last ? value_chunk() : key_chunk((part + 1) * kLoads + m),
               is_last ? first + value_key(m) : key_position(m, first), end);
        }
      }
    }
    if constexpr (kHasTail) score_chunk(tail[0], tail[1], key_chunk(kParts * kLoads), scores);
  }

  // Warp h turns head h's scores into weights, and keeps its running maximum and sum.
  DEVICE void soften(u32 first, u32 count) {
    const u32 h = warp_index();
    Float2 scores = shared().scores[h][0][lane_index()];
    UNROLL
    for (u32 w = 1; w < kBlockWarps; ++w) scores += shared().scores[h][w][lane_index()];
    UNROLL
    for (u32 n = 0; n < 2; ++n) {
      const u32 key = n * kWarpLanes + lane_index();
      scores[n] = key < count && first + key >= start_ ? scores[n] * args_.score_scale : -kInfinity;
    }
    const float peak = warp_reduce<Max>(larger(peak_, larger(scores[0], scores[1])));
    const float factor = exponential(peak_ - peak);
    peak_ = peak;
    lane_sum_ *= factor;
    UNROLL
    for (u32 n = 0; n < 2; ++n) {
      const float weight = exponential(scores[n] - peak);
      shared().weights[n * kWarpLanes + lane_index()][h] = weight;
      lane_sum_ += weight;
    }
    if (lane_index() == 0) shared().factors[h] = factor;
  }

  // Each value that is used makes room for one of the next part, or else for a key of the next
  // tile.
  DEVICE void weigh(const u8* values, const u8* next_keys, u32 next, u32 end, bool is_last = true) {
    UNROLL
    for (u32 i = 0; i < Heads * kChunk; ++i) {
      sums_[0][i / kChunk][i % kChunk] *= shared().factors[i / kChunk];
    }
    UNROLL
    for (u32 n = 0; n < kLoads; ++n) {
      UNROLL
      for (u32 h = 0; h < Heads; ++h) {
        const float weight = Heads == 1
                                 ? shared().weights[value_key(n)][0]
                                 : view<Float4>(&shared().weights[value_key(n)][h / 4 * 4])[h % 4];
        UNROLL
        for (u32 i = 0; i < kChunk; ++i)
          sums_[0][h][i] = fused(weight, loaded_[n][i], sums_[0][h][i]);
      }
      if constexpr (kParts == 1) {
        load_key(n, next_keys, next, end);
      } else {
        load(loaded_[n], is_last ? next_keys : values, is_last ? key_chunk(n) : value_chunk(1),
             is_last ? key_position(n, next) : next - kDecodeTileKeys + value_key(n), end);
      }
    }
  }

  // Registers cannot be indexed, so the two parts' sums take turns in the first place.
  DEVICE void weigh_in_parts(const u8* values, const u8* next_keys, u32 next, u32 end) {
    static_assert(kParts == 2);
    UNROLL_BY(1)
    for (u32 part = 0; part < kParts; ++part) {
      weigh(values, next_keys, next, end, part + 1 == kParts);
      UNROLL
      for (u32 i = 0; i < Heads * kChunk; ++i) {
        const float first = sums_[0][i / kChunk][i % kChunk];
        sums_[0][i / kChunk][i % kChunk] = sums_[1][i / kChunk][i % kChunk];
        sums_[1][i / kChunk][i % kChunk] = first;
      }
    }
  }

  // Leaves the heads' weighted values in shared().heads, and their sums in shared().factors.
  DEVICE void gather_sums() {
    // Each exchange halves what a lane holds, until it has one dimension of its chunk.
    const u32 dimension = lane_index() % kChunk;
    sync_block();
    UNROLL
    for (u32 n = 0; n < kParts * Heads; ++n) {
      const u32 h = n % Heads;
      float(&sums)[kChunk] = sums_[n / Heads][h];
      UNROLL
      for (u32 half = kChunk / 2; half > 0; half /= 2) {
        UNROLL
        for (u32 i = 0; i < half; ++i) {
          sums[i] = exchange_sum(sums[i], sums[i + half], half);
        }
      }
      float sum = sums[0];
      if (kKeyLanes > 8) sum += shuffle_xor(sum, 8);
      if (kKeyLanes > 16) sum += shuffle_xor(sum, 16);
      if (value_key(0) < kChunk)
        shared().heads[h][value_chunk(n / Heads) * kChunk + dimension] = sum;
    }
    const float sum = warp_reduce(lane_sum_);
    if (warp_index() < Heads && lane_index() == 0) shared().factors[warp_index()] = sum;
    sync_block();
  }

  DEVICE Float4 load_gates(u32 h, u32 first) const {
    if (args_.gated == 0) return Float4{0, 0, 0, 0};
    return view<Float4>(query_of(args_, row(), first_head_ + h) + args_.head_size + first);
  }

  DEVICE void write_quad(u32 h, u32 first, Float4 sums, Float4 gates) const {
    sums *= divide(1, shared().factors[h]);
    if (args_.gated != 0) {
      UNROLL
      for (u32 j = 0; j < 4; ++j) sums[j] *= sigmoid(gates[j]);
    }
    view<Float4>(args_.output + (row() * args_.heads + first_head_ + h) * args_.head_size + first) =
        sums;
  }

  // Calls visit(head, first dimension) for this thread's share of the block's results.
  template <typename Visit>
  DEVICE void for_each_quad(Visit visit) const {
    UNROLL_BY(1)
    for (u32 i = 4 * thread_index(); i < head_count_ * kSize; i += 4 * kBlockThreads) {
      if (i % kSize < args_.head_size) visit(i / kSize, i % kSize);
    }
  }

  DEVICE void write_output() const {
    for_each_quad([&](u32 h, u32 at) {
      write_quad(h, at, view<Float4>(&shared().heads[h][at]), load_gates(h, at));
    });
  }

  DEVICE float* partial(u32 h, u32 index) const {
    return args_.scratch + ((row() * args_.heads + first_head_ + h) * most_splits(Heads) + index) *
                               partial_floats(args_.head_size);
  }

  DEVICE void write_partial() const {
    for_each_quad([&](u32 h, u32 at) {
      view<Float4>(partial(h, split()) + at) = view<Float4>(&shared().heads[h][at]);
    });
    if (warp_index() < head_count_ && lane_index() == 0) {
      view<Float2>(partial(warp_index(), split()) + args_.head_size) =
          Float2{peak_, shared().factors[warp_index()]};
    }
  }

  DEVICE void combine(u32 splits) const {
    if (warp_index() < head_count_) {
      const u32 h = warp_index();
      const Float2 ends =
          lane_index() < splits
              ? load_fresh(&view<Float2>(partial(h, lane_index()) + args_.head_size))
              : Float2{-kInfinity, 0};
      const float weight = exponential(ends[0] - warp_reduce<Max>(ends[0]));
      shared().weights[lane_index()][h] = weight;
      const float sum = warp_reduce(weight * ends[1]);
      if (lane_index() == 0) shared().factors[h] = sum;
    }
    sync_block();
    for_each_quad([&](u32 h, u32 at) {
      constexpr u32 kSplitBurst = 10;
      const Float4 gates = load_gates(h, at);
      Float4 sums = {0, 0, 0, 0};
      UNROLL_BY(1)
      for (u32 first = 0; first < splits; first += kSplitBurst) {
        Float4 loaded[kSplitBurst];
        UNROLL
        for (u32 n = 0; n < kSplitBurst; ++n) {
          loaded[n] = first + n < splits ? load_fresh(&view<Float4>(partial(h, first + n) + at))
                                         : Float4{0, 0, 0, 0};
        }
        UNROLL
        for (u32 i = 0; i < 4 * kSplitBurst; ++i) {
          sums[i % 4] =
              fused(shared().weights[first + i / 4][h], loaded[i / 4][i % 4], sums[i % 4]);
        }
      }
      write_quad(h, at, sums, gates);
    });
  }

  const Args& args_;
  const u32 chunks_;
  u32 kv_head_;
  u32 first_head_;
  u32 head_count_;
  u32 start_ = 0;  // The first key that the row sees.
  Kv loaded_[kLoads] = {};
  float peak_ = -kInfinity;
  float lane_sum_ = 0;
  float sums_[kParts][Heads][kChunk] = {};
};

}  // namespace diemux::kernels::cuda
