#pragma once

// What kernels/cuda/device/intrinsics.cuh provides on a GPU.

#include <chrono>
#include <cmath>
#include <thread>

#include "kernels/cuda/device/intrinsics.cuh"
#include "tests/kernels/emulator/threads.h"

#define DEVICE inline
#define SHARED alignas(16) static
#define UNROLL
#define UNROLL_BY(count)
#define KERNEL(name, Args, threads, blocks)                     \
  static void DIEMUX_JOIN(body_, name)(const Args& args);       \
  extern "C" const emulator::Kernel DIEMUX_JOIN(kernel_, name){ \
      [](const void* args) {                                    \
        DIEMUX_JOIN(body_, name)                                \
        (*static_cast<const Args*>(args));                      \
      },                                                        \
      sizeof(Args), threads};                                   \
  static void DIEMUX_JOIN(body_, name)(const Args& args)

namespace diemux::kernels::cuda {

using Float2 = float __attribute__((vector_size(8)));
using Float4 = float __attribute__((vector_size(16)));
using Word2 = u32 __attribute__((vector_size(8)));
using Word4 = u32 __attribute__((vector_size(16)));

inline u32 thread_index() {
  return emulator::place.thread;
}
inline u32 block_threads() {
  return emulator::place.shape.threads;
}
inline u32 block_x() {
  return emulator::place.block[0];
}
inline u32 block_y() {
  return emulator::place.block[1];
}
inline u32 block_z() {
  return emulator::place.block[2];
}
inline u32 blocks_x() {
  return emulator::place.shape.blocks[0];
}
inline u32 warp_seat() {
  return thread_index() / kWarpLanes;
}
inline float* dynamic_shared() {
  return emulator::place.shared;
}

inline u32 clock_ns() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

// Other ranks may need the core. A warp's lanes take turns, so one pause serves them all.
inline void pause_ns(u32 length) {
  if (thread_index() % kWarpLanes == 0)
    std::this_thread::sleep_for(std::chrono::nanoseconds(length));
}

inline void sync_block() {
  emulator::sync_block();
}
inline void sync_warp() {
  emulator::exchange(0);
}
inline void fence_device() {}
inline void fence_system() {
  __atomic_thread_fence(__ATOMIC_RELEASE);
}

inline u32 shuffle_from(u32 value, u32 lane) {
  return emulator::exchange(value)[lane];
}
inline u32 shuffle_xor(u32 value, u32 lanes) {
  return shuffle_from(value, thread_index() % kWarpLanes ^ lanes);
}

inline u32 atomic_add(u32* total, u32 value) {
  return (*total += value) - value;
}
inline u32 unhoisted(u32 value) {
  return value;
}
inline void prefetch(const void* /*address*/) {}

inline float exp2_approx(float x) {
  return std::exp2(x);
}
inline float log2_approx(float x) {
  return std::log2(x);
}
inline float sin_approx(float x) {
  return std::sin(x);
}
inline float cos_approx(float x) {
  return std::cos(x);
}
inline float rsqrt_approx(float x) {
  return 1 / std::sqrt(x);
}
inline float divide(float a, float b) {
  return a / b;
}

}  // namespace diemux::kernels::cuda
