#pragma once

// The KV cache's types and layout, and how a head is made ready for it.
//
// A page holds, for each KV head, a plane of keys and then one of values. A plane is
// [chunk of 8 dimensions][token], so that threads on neighbouring tokens read neighbouring bytes.
// Q8_0 adds its scales, [32 dimensions][token], after the chunks.

#include "kernels/cuda/device/math.cuh"

namespace diemux::kernels::cuda {

inline constexpr u32 kChunk = 8;

DEVICE u32 chunk_index(u32 chunk, u32 token) {
  return chunk * kPageTokens + token;
}

// Each type is a chunk as it is stored. `load` goes through the read-only cache, so it is only for
// tokens of earlier kernels. `encode` takes the whole head.
namespace kv {

struct F32 {
  static constexpr u32 kBytes = 32;
  Float4 halves[2];

  DEVICE void load(const u8* plane, u32 /*head_size*/, u32 chunk, u32 token) {
    const Float4* from = &view<Float4>(plane + chunk_index(chunk, token) * kBytes);
    halves[0] = load_constant(from);
    halves[1] = load_constant(from + 1);
  }
  DEVICE float operator[](u32 i) const { return halves[i / 4][i % 4]; }
  DEVICE void encode(const float* head, u32 chunk) {
    halves[0] = view<Float4>(head + chunk * kChunk);
    halves[1] = view<Float4>(head + chunk * kChunk + 4);
  }
  DEVICE void store(u8* plane, u32 /*head_size*/, u32 chunk, u32 token) const {
    Float4* to = &view<Float4>(plane + chunk_index(chunk, token) * kBytes);
    to[0] = halves[0];
    to[1] = halves[1];
  }
};

struct F16 {
  static constexpr u32 kBytes = 16;
  Word4 pairs;

  DEVICE void load(const u8* plane, u32 /*head_size*/, u32 chunk, u32 token) {
    pairs = load_constant(&view<Word4>(plane + chunk_index(chunk, token) * kBytes));
  }
  DEVICE float operator[](u32 i) const { return from_half(pairs[i / 2] >> (i % 2 * 16)); }
  DEVICE void encode(const float* head, u32 chunk) {
    const float* values = head + chunk * kChunk;
    UNROLL
    for (u32 i = 0; i < 4; ++i) {
      pairs[i] = to_half(values[2 * i]) | to_half(values[2 * i + 1]) << 16;
    }
  }
  DEVICE void store(u8* plane, u32 /*head_size*/, u32 chunk, u32 token) const {
    view<Word4>(plane + chunk_index(chunk, token) * kBytes) = pairs;
  }
};

struct Q8_0 {
  static constexpr u32 kBytes = 8;
  Word2 codes;
  u32 scale;

  static DEVICE u32 scale_at(u32 head_size, u32 chunk, u32 token) {
    return head_size * kPageTokens + 2 * chunk_index(chunk / 4, token);
  }
  DEVICE void load(const u8* plane, u32 head_size, u32 chunk, u32 token) {
    codes = load_constant(&view<Word2>(plane + chunk_index(chunk, token) * kBytes));
    scale = load_constant(&view<std::uint16_t>(plane + scale_at(head_size, chunk, token)));
  }
  DEVICE float operator[](u32 i) const {
    const auto code = static_cast<std::int8_t>(codes[i / 4] >> (i % 4 * 8));
    return static_cast<float>(code) * from_half(scale);
  }
  DEVICE void encode(const float* head, u32 chunk) {
    float peak = 0;
    float poison = 0;  // NaN if a value is not finite: rounding to a code would hide that.
    for (u32 i = 0; i < 32; ++i) {
      peak = larger(peak, __builtin_fabsf(head[chunk / 4 * 32 + i]));
      poison = fused(head[chunk / 4 * 32 + i], 0, poison);
    }
    const float step = divide(peak, 127);
    codes = Word2{0, 0};
    UNROLL
    for (u32 i = 0; i < kChunk; ++i) {
      const float level = peak > 0 ? divide(head[chunk * kChunk + i], step) : 0;
      const int code = static_cast<int>(level + __builtin_copysignf(0.5F, level));
      codes[i / 4] |= (static_cast<u32>(code) & 255) << (i % 4 * 8);
    }
    scale = to_half(step + poison);
  }
  DEVICE void store(u8* plane, u32 head_size, u32 chunk, u32 token) const {
    view<Word2>(plane + chunk_index(chunk, token) * kBytes) = codes;
    if (chunk % 4 == 0) view<std::uint16_t>(plane + scale_at(head_size, chunk, token)) = scale;
  }
};

}  // namespace kv

// The plane of keys that holds `position`. Its values follow at plane_bytes.
DEVICE u8* key_plane(const AttentionArgs& args, u32 first_page, u32 position, u32 kv_head) {
  const u32 page = pages_of(args.step)[first_page + position / kPageTokens];
  return args.pages + u64{page * args.kv_heads + kv_head} * 2 * args.plane_bytes;
}

// What differs between the two kinds of attention kernel. A sequence's `home` is where the step
// lists its pages, or else its state.
template <typename Args>
inline constexpr bool kIsGeneral = sizeof(Args) > sizeof(AttentionArgs);

DEVICE u32 home_of(const AttentionArgs& /*args*/, u32 first_page, u32 /*state*/) {
  return first_page;
}
DEVICE u32 home_of(const GeneralAttentionArgs& args, u32 first_page, u32 state) {
  return args.ring_pages > 0 ? state : first_page;
}

DEVICE u8* key_plane(const GeneralAttentionArgs& args, u32 home, u32 position, u32 kv_head) {
  const u32 page = args.ring_pages > 0
                       ? home * args.ring_pages + position / kPageTokens % args.ring_pages
                       : pages_of(args.step)[home + position / kPageTokens];
  return args.pages + u64{page * args.kv_heads + kv_head} * args.planes * args.plane_bytes;
}

DEVICE u32 value_offset(const AttentionArgs& args) {
  return args.plane_bytes;
}
DEVICE u32 value_offset(const GeneralAttentionArgs& args) {
  return (args.planes - 1) * args.plane_bytes;
}

DEVICE u32 key_size(const AttentionArgs& args) {
  return args.head_size;
}
DEVICE u32 key_size(const GeneralAttentionArgs& args) {
  return args.key_size;
}

DEVICE u32 first_visible(const AttentionArgs& /*args*/, u32 /*position*/) {
  return 0;
}
DEVICE u32 first_visible(const GeneralAttentionArgs& args, u32 position) {
  return position >= args.window ? position + 1 - args.window : 0;
}

// One head in a warp's registers, with its norm if it has one.
class RawHead {
 public:
  DEVICE RawHead(const AttentionArgs& args, const float* from, const float* norm)
      : has_norm_(norm != nullptr) {
    UNROLL
    for (u32 n = 0; n < kPerLane; ++n) {
      const u32 i = n * kWarpLanes + lane_index();
      values_[n] = i < args.head_size ? from[i] : 0;
      weights_[n] = i < args.head_size && has_norm_ ? norm[i] : 1;
    }
  }

  // Into shared memory.
  DEVICE void normalise(const AttentionArgs& args, float* head) const {
    float squares = 0;
    UNROLL
    for (const float value : values_) squares = fused(value, value, squares);
    const float scale =
        has_norm_ ? inverse_rms(warp_reduce(squares), args.head_size, args.epsilon) : 1;
    UNROLL
    for (u32 n = 0; n < kPerLane; ++n) {
      const u32 i = n * kWarpLanes + lane_index();
      if (i < args.head_size) head[i] = values_[n] * scale * weights_[n];
    }
    sync_warp();
  }

 private:
  static constexpr u32 kPerLane = kAttentionMaxHeadSize / kWarpLanes;

  bool has_norm_;
  float values_[kPerLane] = {};
  float weights_[kPerLane] = {};
};

DEVICE void rotate_head(const AttentionArgs& args, u32 position, float* head) {
  const u32 pairs = args.rotary_size / 2;
  for (u32 pair = lane_index(); pair < pairs; pair += kWarpLanes) {
    // The hardware's sine is accurate only within half a turn of zero.
    const float angle = static_cast<float>(position) * load_constant(args.frequencies + pair);
    const double turns = static_cast<double>(angle) * 0.15915494309189535;
    const auto reduced = static_cast<float>((turns - __builtin_rint(turns)) * 6.283185307179586);
    const float sine = sin_approx(reduced);
    const float cosine = cos_approx(reduced);
    const u32 first = args.rotates_halves ? pair : 2 * pair;
    const u32 second = args.rotates_halves ? pair + pairs : 2 * pair + 1;
    const float x = head[first];
    const float y = head[second];
    head[first] = x * cosine - y * sine;
    head[second] = x * sine + y * cosine;
  }
  sync_warp();
}

DEVICE const float* query_of(const AttentionArgs& args, u32 row, u32 head) {
  return args.query + (row * args.heads + head) * args.head_size * (1 + args.gated);
}

// What a head's output is multiplied by in one dimension.
DEVICE float output_gate(const AttentionArgs& args, u32 row, u32 head, u32 dimension) {
  return args.gated ? sigmoid(query_of(args, row, head)[args.head_size + dimension]) : 1;
}

// A warp stores one row's key or value, and leaves it in shared memory as the cache has rounded it.
template <typename Kv>
DEVICE void store_head(const AttentionArgs& args, u32 row, u32 kv_head, bool is_value,
                       float* head) {
  const Row& place = args.rows[row];
  const u32 offset = (row * args.kv_heads + kv_head) * args.head_size;
  u8* plane = key_plane(args, place.first_page, place.position, kv_head);
  if (is_value) {
    RawHead(args, args.value + offset, nullptr).normalise(args, head);
    plane += args.plane_bytes;
  } else {
    RawHead(args, args.key + offset, args.key_norm).normalise(args, head);
    rotate_head(args, place.position, head);
  }
  const bool has_chunk = lane_index() < args.head_size / kChunk;
  Kv chunk = {};
  if (has_chunk) chunk.encode(head, lane_index());
  sync_warp();
  if (!has_chunk) return;
  chunk.store(plane, args.head_size, lane_index(), place.position % kPageTokens);
  UNROLL
  for (u32 i = 0; i < kChunk; ++i) head[lane_index() * kChunk + i] = chunk[i];
}

}  // namespace diemux::kernels::cuda
