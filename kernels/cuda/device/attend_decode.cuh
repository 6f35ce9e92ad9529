#pragma once

// Attention for generated rows, in one kernel: rotate, store, attend, combine.
//
// A block takes up to `Heads` query heads of one KV head, so that it reads each key once for all
// of them, and one split of the row's positions. The splits depend on the position alone. The
// block that finishes last combines them, in order.

#include "kernels/cuda/device/kv_cache.cuh"

namespace diemux::kernels::cuda {

template <typename Kv, u32 Heads>
class DecodeAttention {
 public:
  DEVICE explicit DecodeAttention(const AttentionArgs& args) : args_(args) {
    const u32 group = args.heads / args.kv_heads;
    const u32 blocks_per_group = divide_up(group, Heads);
    const u32 first_in_group = block_y() % blocks_per_group * Heads;
    kv_head_ = block_y() / blocks_per_group;
    first_head_ = kv_head_ * group + first_in_group;
    head_count_ = smaller(group - first_in_group, Heads);
    chunks_ = args.head_size / kChunk;
    key_lanes_ = chunks_ > 16 ? 8 : chunks_ > 8 ? 16 : 32;
  }

  DEVICE void run() {
    const u32 position = args_.rows[row()].position;
    const u32 first_page = args_.rows[row()].first_page;
    if (row() >= args_.step->control.row_count) return;
    const u32 tiles = position / kDecodeTileKeys + 1;
    const u32 split_tiles = divide_up(tiles, args_.max_splits);
    const u32 splits = divide_up(tiles, split_tiles);
    if (block_x() >= splits) return;
    const u32 first = block_x() * split_tiles * kDecodeTileKeys;
    const u32 end = smaller(first + split_tiles * kDecodeTileKeys, position + 1);

    const u8* keys = key_plane(args_, first_page, first, kv_head_);
    prefetch_tile(keys, first, end);
    prepare(position, /*stores=*/end > position);
    for (u32 at = first; at < end; at += kDecodeTileKeys) {
      const u8* next_keys = keys;
      if (at + kDecodeTileKeys < end) {
        next_keys = key_plane(args_, first_page, at + kDecodeTileKeys, kv_head_);
        prefetch_tile(next_keys, at + kDecodeTileKeys, end);
      }
      const u32 count = smaller(end - at, kDecodeTileKeys);
      score(keys, at % kPageTokens, count);
      sync_block();
      if (warp_index() < Heads) soften(count);
      sync_block();
      weigh(keys + args_.plane_bytes, at % kPageTokens, count);
      keys = next_keys;
    }
    gather_sums();
    if (splits == 1) return write_output();
    write_partial();
    if (arrives_last(args_.arrivals + row() * args_.heads + first_head_, splits)) combine(splits);
  }

 private:
  // Loads in flight for each thread.
  static constexpr u32 kBurst = sizeof(Kv) > 16 ? 2 : Heads > 4 ? 4 : 8;

  struct Shared {
    float heads[Heads][kAttentionMaxHeadSize];  // The queries, and at the end the results.
    float new_pair[2][kAttentionMaxHeadSize];
    float scores[2][Heads][kDecodeTileKeys];  // Over the even and the odd chunks.
    float weights[Heads][kDecodeTileKeys];
    float factors[Heads];
  };
  DEVICE static Shared& shared() {
    SHARED Shared memory;
    return memory;
  }
  DEVICE static u32 row() { return block_z(); }

  DEVICE void prefetch_tile(const u8* keys, u32 first, u32 end) const {
    constexpr u32 kLineTokens = 128 / Kv::kBytes;
    constexpr u32 kChunkLines = kDecodeTileKeys / kLineTokens;
    for (u32 line = thread_index(); line < chunks_ * kChunkLines; line += kBlockThreads) {
      const u32 position = first + line % kChunkLines * kLineTokens;
      if (position >= end) continue;
      const u8* at = keys + chunk_index(line / kChunkLines, position % kPageTokens) * Kv::kBytes;
      prefetch(at);
      prefetch(at + args_.plane_bytes);
    }
  }

  // Blocks that share a KV head each store the new key and value: the same bytes.
  DEVICE void prepare(u32 position, bool stores) const {
    for (u32 task = warp_index(); task < Heads + 2; task += kBlockWarps) {
      if (task >= 2) {
        const u32 head = first_head_ + smaller(task - 2, head_count_ - 1);
        prepare_query(args_, row(), position, head, shared().heads[task - 2]);
      } else if (stores) {
        store_head<Kv>(args_, row(), kv_head_, task == 1, shared().new_pair[task]);
      }
    }
    sync_block();
  }

  DEVICE void score(const u8* keys, u32 first_token, u32 count) const {
    const u32 key = thread_index() % kDecodeTileKeys;
    const u32 parity = thread_index() / kDecodeTileKeys;
    if (key >= count) return;
    float scores[Heads] = {};
    for (u32 first = parity; first < chunks_; first += 2 * kBurst) {
      Kv loaded[kBurst];
      UNROLL
      for (u32 n = 0; n < kBurst; ++n) {
        loaded[n].load(keys, args_.head_size, smaller(first + 2 * n, chunks_ - 1),
                       first_token + key);
      }
      UNROLL
      for (u32 n = 0; n < kBurst; ++n) {
        if (first + 2 * n >= chunks_) continue;
        UNROLL
        for (u32 i = 0; i < kChunk; i += 4) {
          const float k[4] = {loaded[n][i], loaded[n][i + 1], loaded[n][i + 2], loaded[n][i + 3]};
          UNROLL
          for (u32 h = 0; h < Heads; ++h) {
            const Float4 q = view<Float4>(&shared().heads[h][(first + 2 * n) * kChunk + i]);
            UNROLL
            for (u32 j = 0; j < 4; ++j) scores[h] = fused(q[j], k[j], scores[h]);
          }
        }
      }
    }
    UNROLL
    for (u32 h = 0; h < Heads; ++h) shared().scores[parity][h][key] = scores[h];
  }

  // Warp h turns head h's scores into weights, and keeps its running maximum and sum.
  DEVICE void soften(u32 count) {
    constexpr u32 kPerLane = kDecodeTileKeys / kWarpLanes;
    const u32 h = warp_index();
    float scores[kPerLane];
    float peak = peak_;
    UNROLL
    for (u32 n = 0; n < kPerLane; ++n) {
      const u32 key = n * kWarpLanes + lane_index();
      scores[n] = key < count ? (shared().scores[0][h][key] + shared().scores[1][h][key]) *
                                    args_.score_scale
                              : -kInfinity;
      peak = larger(peak, scores[n]);
    }
    peak = warp_reduce<Max>(peak);
    const float factor = exponential(peak_ - peak);
    peak_ = peak;
    lane_sum_ *= factor;
    UNROLL
    for (u32 n = 0; n < kPerLane; ++n) {
      const float weight = exponential(scores[n] - peak);
      shared().weights[h][n * kWarpLanes + lane_index()] = weight;
      lane_sum_ += weight;
    }
    if (lane_index() == 0) shared().factors[h] = factor;
  }

  // A thread keeps one chunk of every head's result, over every key_lanes_-th key.
  DEVICE void weigh(const u8* values, u32 first_token, u32 count) {
    const u32 chunk = thread_index() / key_lanes_;
    if (chunk >= chunks_) return;
    UNROLL
    for (u32 i = 0; i < Heads * kChunk; ++i) {
      sums_[i / kChunk][i % kChunk] *= shared().factors[i / kChunk];
    }
    for (u32 first = thread_index() % key_lanes_; first < count; first += kBurst * key_lanes_) {
      Kv loaded[kBurst];
      UNROLL
      for (u32 n = 0; n < kBurst; ++n) {
        loaded[n].load(values, args_.head_size, chunk,
                       first_token + smaller(first + n * key_lanes_, count - 1));
      }
      UNROLL
      for (u32 n = 0; n < kBurst; ++n) {
        if (first + n * key_lanes_ >= count) continue;
        UNROLL
        for (u32 h = 0; h < Heads; ++h) {
          const float weight = shared().weights[h][first + n * key_lanes_];
          UNROLL
          for (u32 i = 0; i < kChunk; ++i) sums_[h][i] = fused(weight, loaded[n][i], sums_[h][i]);
        }
      }
    }
  }

  // Leaves the heads' weighted values in shared().heads, and their sums in shared().factors.
  DEVICE void gather_sums() {
    // Each exchange halves what a lane holds, until it has one dimension of its chunk.
    const u32 dimension = lane_index() % kChunk;
    UNROLL
    for (u32 h = 0; h < Heads; ++h) {
      UNROLL
      for (u32 half = kChunk / 2; half > 0; half /= 2) {
        UNROLL
        for (u32 i = 0; i < half; ++i) {
          sums_[h][i] = exchange_sum(sums_[h][i], sums_[h][i + half], half);
        }
      }
      float sum = sums_[h][0];
      if (key_lanes_ > 8) sum += shuffle_xor(sum, 8);
      if (key_lanes_ > 16) sum += shuffle_xor(sum, 16);
      const u32 chunk = thread_index() / key_lanes_;
      if (thread_index() % key_lanes_ < kChunk && chunk < chunks_) {
        shared().heads[h][chunk * kChunk + dimension] = sum;
      }
    }
    const float sum = warp_reduce(lane_sum_);
    sync_block();
    if (warp_index() < Heads && lane_index() == 0) shared().factors[warp_index()] = sum;
    sync_block();
  }

  DEVICE void write_quad(u32 h, u32 first, Float4 sums) const {
    UNROLL
    for (u32 j = 0; j < 4; ++j) {
      sums[j] = divide(sums[j], shared().factors[h]) *
                output_gate(args_, row(), first_head_ + h, first + j);
    }
    view<Float4>(args_.output + (row() * args_.heads + first_head_ + h) * args_.head_size + first) =
        sums;
  }

  // Calls visit(head, first dimension) for this thread's share of the block's results.
  template <typename Visit>
  DEVICE void for_each_quad(Visit visit) const {
    for (u32 i = 4 * thread_index(); i < head_count_ * args_.head_size; i += 4 * kBlockThreads) {
      visit(i / args_.head_size, i % args_.head_size);
    }
  }

  DEVICE void write_output() const {
    for_each_quad([&](u32 h, u32 at) { write_quad(h, at, view<Float4>(&shared().heads[h][at])); });
  }

  DEVICE float* partial(u32 h, u32 split) const {
    return args_.scratch + ((row() * args_.heads + first_head_ + h) * args_.max_splits + split) *
                               partial_floats(args_.head_size);
  }

  DEVICE void write_partial() const {
    for_each_quad([&](u32 h, u32 at) {
      view<Float4>(partial(h, block_x()) + at) = view<Float4>(&shared().heads[h][at]);
    });
    if (warp_index() < head_count_ && lane_index() == 0) {
      view<Float2>(partial(warp_index(), block_x()) + args_.head_size) =
          Float2{peak_, shared().factors[warp_index()]};
    }
  }

  DEVICE void combine(u32 splits) const {
    static_assert(kDecodeMaxSplits == 2 * kWarpLanes);
    if (warp_index() < head_count_) {
      const u32 h = warp_index();
      Float2 ends[2];
      UNROLL
      for (u32 n = 0; n < 2; ++n) {
        const u32 split = n * kWarpLanes + lane_index();
        ends[n] = split < splits ? load_fresh(&view<Float2>(partial(h, split) + args_.head_size))
                                 : Float2{-kInfinity, 0};
      }
      const float peak = warp_reduce<Max>(larger(ends[0][0], ends[1][0]));
      float sum = 0;
      UNROLL
      for (u32 n = 0; n < 2; ++n) {
        const float weight = exponential(ends[n][0] - peak);
        shared().weights[h][n * kWarpLanes + lane_index()] = weight;
        sum = fused(weight, ends[n][1], sum);
      }
      sum = warp_reduce(sum);
      if (lane_index() == 0) shared().factors[h] = sum;
    }
    sync_block();
    for_each_quad([&](u32 h, u32 at) {
      constexpr u32 kSplitBurst = 8;
      Float4 sums = {0, 0, 0, 0};
      for (u32 first = 0; first < splits; first += kSplitBurst) {
        Float4 loaded[kSplitBurst];
        UNROLL
        for (u32 n = 0; n < kSplitBurst; ++n) {
          loaded[n] = load_fresh(&view<Float4>(partial(h, smaller(first + n, splits - 1)) + at));
        }
        UNROLL
        for (u32 i = 0; i < 4 * kSplitBurst; ++i) {
          // A split beyond the last has no weight.
          sums[i % 4] =
              fused(shared().weights[h][first + i / 4], loaded[i / 4][i % 4], sums[i % 4]);
        }
      }
      write_quad(h, at, sums);
    });
  }

  const AttentionArgs& args_;
  u32 kv_head_;
  u32 first_head_;
  u32 head_count_;
  u32 chunks_;
  u32 key_lanes_;
  float peak_ = -kInfinity;
  float lane_sum_ = 0;
  float sums_[Heads][kChunk] = {};
};

}  // namespace diemux::kernels::cuda
