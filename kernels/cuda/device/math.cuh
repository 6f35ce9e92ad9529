#pragma once

// Small functions and reductions. Every reduction has a fixed order, and gives all of its threads
// the same bits.

#include "kernels/cuda/device/intrinsics.cuh"

namespace diemux::kernels::cuda {

inline constexpr float kInfinity = __builtin_inff();

DEVICE u32 lane_index() {
  return thread_index() % kWarpLanes;
}
DEVICE u32 warp_index() {
  return thread_index() / kWarpLanes;
}
DEVICE u32 smaller(u32 a, u32 b) {
  return a < b ? a : b;
}
DEVICE u32 divide_up(u32 a, u32 b) {
  return (a + b - 1) / b;
}

template <typename To, typename From>
DEVICE To& view(From* place) {
  return *reinterpret_cast<To*>(place);
}
template <typename To, typename From>
DEVICE const To& view(const From* place) {
  return *reinterpret_cast<const To*>(place);
}
// For what the host, or another block of this kernel, has written.
template <typename T>
DEVICE T load_fresh(const T* from) {
  return *const_cast<const volatile T*>(from);
}

DEVICE float fused(float a, float b, float c) {
  return __builtin_fmaf(a, b, c);
}
DEVICE float larger(float a, float b) {
  return __builtin_fmaxf(a, b);
}
DEVICE float exponential(float x) {
  return exp2_approx(x * 1.44269504F);
}
DEVICE float sigmoid(float x) {
  return divide(1, 1 + exponential(-x));
}
DEVICE float silu(float x) {
  return x * sigmoid(x);
}

// log(1 + x), for x >= -1. The hardware's logarithm has only absolute accuracy near 1.
DEVICE float log_one_plus(float x) {
  if (__builtin_fabsf(x) > 0.25F) return log2_approx(1 + x) * 0.693147181F;
  const float r = divide(x, 2 + x);
  const float r2 = r * r;
  return 2 * r * fused(r2, fused(r2, fused(r2, 1.0F / 7, 0.2F), 1.0F / 3), 1);
}
DEVICE float logarithm(float x) {
  return x < 0.5F ? log2_approx(x) * 0.693147181F : log_one_plus(x - 1);
}

DEVICE float inverse_rms(float sum_of_squares, u32 count, float epsilon) {
  return rsqrt_approx(divide(sum_of_squares, static_cast<float>(count)) + epsilon);
}

// An integer that orders as the float does, and its inverse.
DEVICE u32 order_key(float value) {
  const u32 bits = as_word(value + 0.0F);  // Adding zero turns -0 into +0.
  return bits >> 31 ? ~bits : bits | 0x80000000U;
}
DEVICE float from_order_key(u32 key) {
  return as_float(key >> 31 ? key & 0x7FFFFFFFU : ~key);
}

DEVICE float shuffle_xor(float value, u32 lanes) {
  return as_float(shuffle_xor(as_word(value), lanes));
}
DEVICE u64 shuffle_xor(u64 value, u32 lanes) {
  const u64 high = shuffle_xor(static_cast<u32>(value >> 32), lanes);
  return high << 32 | shuffle_xor(static_cast<u32>(value), lanes);
}

struct Sum {
  template <typename T>
  DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};
struct Max {
  DEVICE float operator()(float a, float b) const { return larger(a, b); }
  DEVICE u64 operator()(u64 a, u64 b) const { return a > b ? a : b; }
};

// Over each aligned run of `lanes` lanes.
template <typename Operation = Sum, typename T>
DEVICE T warp_reduce(T value, u32 lanes = kWarpLanes) {
  UNROLL
  for (u32 distance = 1; distance < kWarpLanes; distance *= 2) {
    if (distance < lanes) value = Operation{}(value, shuffle_xor(value, distance));
  }
  return value;
}

// Two sums over a pair of lanes, `distance` apart, for one shuffle: the lower lane gets that of
// `first`, and the upper lane that of `second`.
DEVICE float exchange_sum(float first, float second, u32 distance) {
  const bool is_upper = (lane_index() & distance) != 0;
  return (is_upper ? second : first) + shuffle_xor(is_upper ? first : second, distance);
}

// Zero must be the operation's identity.
template <typename Operation = Sum, typename T>
DEVICE T block_reduce(T value) {
  SHARED T of_warp[kWarpLanes];
  value = warp_reduce<Operation>(value);
  sync_block();  // An earlier reduction may still be reading.
  if (lane_index() == 0) of_warp[warp_index()] = value;
  sync_block();
  return warp_reduce<Operation>(lane_index() < block_threads() / kWarpLanes ? of_warp[lane_index()]
                                                                            : T{});
}

// True in the one block, of `blocks`, that gets here last. It sees all that the others wrote, and
// leaves the counter at zero.
DEVICE bool arrives_last(u32* arrivals, u32 blocks) {
  SHARED bool is_last;
  fence_device();
  sync_block();
  if (thread_index() == 0) {
    is_last = atomic_add(arrivals, 1) == blocks - 1;
    if (is_last) *arrivals = 0;
    fence_device();
  }
  sync_block();
  return is_last;
}

}  // namespace diemux::kernels::cuda
