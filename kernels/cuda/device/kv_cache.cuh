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

// Each type is a chunk as loaded. Its `store` takes the whole head.
namespace kv {

struct F32 {
  static constexpr u32 kBytes = 32;
  Float4 halves[2];

  DEVICE void load(const u8* plane, u32 /*head_size*/, u32 chunk, u32 token) {
    halves[0] = view<Float4>(plane + chunk_index(chunk, token) * kBytes);
    halves[1] = view<Float4>(plane + chunk_index(chunk, token) * kBytes + 16);
  }
  DEVICE float operator[](u32 i) const { return halves[i / 4][i % 4]; }
  static DEVICE void store(u8* plane, u32 /*head_size*/, u32 chunk, u32 token, const float* head) {
    Float4* to = &view<Float4>(plane + chunk_index(chunk, token) * kBytes);
    to[0] = view<Float4>(head + chunk * kChunk);
    to[1] = view<Float4>(head + chunk * kChunk + 4);
  }
};

struct F16 {
  static constexpr u32 kBytes = 16;
  Word4 pairs;

  DEVICE void load(const u8* plane, u32 /*head_size*/, u32 chunk, u32 token) {
    pairs = view<Word4>(plane + chunk_index(chunk, token) * kBytes);
  }
  DEVICE float operator[](u32 i) const { return from_half(pairs[i / 2] >> (i % 2 * 16)); }
  static DEVICE void store(u8* plane, u32 /*head_size*/, u32 chunk, u32 token, const float* head) {
    const float* values = head + chunk * kChunk;
    Word4 packed;
    UNROLL
    for (u32 i = 0; i < 4; ++i) {
      packed[i] = to_half(values[2 * i]) | to_half(values[2 * i + 1]) << 16;
    }
    view<Word4>(plane + chunk_index(chunk, token) * kBytes) = packed;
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
    codes = view<Word2>(plane + chunk_index(chunk, token) * kBytes);
    scale = view<std::uint16_t>(plane + scale_at(head_size, chunk, token));
  }
  DEVICE float operator[](u32 i) const {
    const auto code = static_cast<std::int8_t>(codes[i / 4] >> (i % 4 * 8));
    return static_cast<float>(code) * from_half(scale);
  }
  static DEVICE void store(u8* plane, u32 head_size, u32 chunk, u32 token, const float* head) {
    float peak = 0;
    float poison = 0;  // NaN if a value is not finite: rounding to a code would hide that.
    for (u32 i = 0; i < 32; ++i) {
      peak = larger(peak, __builtin_fabsf(head[chunk / 4 * 32 + i]));
      poison = fused(head[chunk / 4 * 32 + i], 0, poison);
    }
    const float step = divide(peak, 127);
    Word2 packed = {0, 0};
    UNROLL
    for (u32 i = 0; i < kChunk; ++i) {
      const float level = peak > 0 ? divide(head[chunk * kChunk + i], step) : 0;
      const int code = static_cast<int>(level + __builtin_copysignf(0.5F, level));
      packed[i / 4] |= (static_cast<u32>(code) & 255) << (i % 4 * 8);
    }
    view<Word2>(plane + chunk_index(chunk, token) * kBytes) = packed;
    if (chunk % 4 == 0) {
      view<std::uint16_t>(plane + scale_at(head_size, chunk, token)) = to_half(step + poison);
    }
  }
};

}  // namespace kv

// The plane of keys that holds `position`. Its values follow at plane_bytes.
DEVICE u8* key_plane(const AttentionArgs& args, u32 first_page, u32 position, u32 kv_head) {
  const u32 page = pages_of(args.step)[first_page + position / kPageTokens];
  return args.pages + u64{page * args.kv_heads + kv_head} * 2 * args.plane_bytes;
}

// A warp copies one head to shared memory, normalised if there is a `norm`.
DEVICE void load_head(const AttentionArgs& args, const float* from, const float* norm,
                      float* head) {
  constexpr u32 kPerLane = kAttentionMaxHeadSize / kWarpLanes;
  float values[kPerLane];
  float weights[kPerLane];
  float squares = 0;
  UNROLL
  for (u32 n = 0; n < kPerLane; ++n) {
    const u32 i = n * kWarpLanes + lane_index();
    values[n] = i < args.head_size ? from[i] : 0;
    weights[n] = i < args.head_size && norm != nullptr ? norm[i] : 1;
  }
  UNROLL
  for (const float value : values) squares = fused(value, value, squares);
  const float scale =
      norm != nullptr ? inverse_rms(warp_reduce(squares), args.head_size, args.epsilon) : 1;
  UNROLL
  for (u32 n = 0; n < kPerLane; ++n) {
    const u32 i = n * kWarpLanes + lane_index();
    if (i < args.head_size) head[i] = values[n] * scale * weights[n];
  }
  sync_warp();
}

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

// A warp makes one query ready, in shared memory.
DEVICE void prepare_query(const AttentionArgs& args, u32 row, u32 position, u32 head, float* to) {
  load_head(args, query_of(args, row, head), args.query_norm, to);
  rotate_head(args, position, to);
}

// A warp stores one row's key or value, by way of shared memory.
template <typename Kv>
DEVICE void store_head(const AttentionArgs& args, u32 row, u32 kv_head, bool is_value,
                       float* head) {
  const Row& place = args.rows[row];
  const u32 offset = (row * args.kv_heads + kv_head) * args.head_size;
  u8* plane = key_plane(args, place.first_page, place.position, kv_head);
  if (is_value) {
    load_head(args, args.value + offset, nullptr, head);
    plane += args.plane_bytes;
  } else {
    load_head(args, args.key + offset, args.key_norm, head);
    rotate_head(args, place.position, head);
  }
  if (lane_index() < args.head_size / kChunk) {
    Kv::store(plane, args.head_size, lane_index(), place.position % kPageTokens, head);
  }
}

}  // namespace diemux::kernels::cuda
