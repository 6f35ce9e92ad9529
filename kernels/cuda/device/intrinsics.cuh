#pragma once

// What the kernels need of the GPU, without a CUDA toolkit's headers. Only sm_37 instructions.
// The tests' emulator declares the same names, to run the kernels' source on a CPU.

#include <cstdint>

#include "kernels/cuda/arguments.h"
#include "kernels/cuda/float_bits.h"

#define DIEMUX_PASTE(a, b) a##b
#define DIEMUX_JOIN(a, b) DIEMUX_PASTE(a, b)

namespace diemux::kernels::cuda {

using u8 = std::uint8_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

inline constexpr u32 kSectorBytes = 32;

}  // namespace diemux::kernels::cuda

// A block has at most 65,536 registers, so a cap on a thread's is given as a larger block.
#define KERNEL_WITHIN(name, Args, registers) KERNEL(name, Args, 512 / (registers) * 128, 1)

#ifdef __CUDA__

#define DEVICE DIEMUX_PORTABLE
#define SHARED static __attribute__((shared, aligned(16)))
#define UNROLL DIEMUX_UNROLL
#define DIEMUX_PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) DIEMUX_PRAGMA(unroll count)
// `threads` is the largest block; `blocks` of them must fit on a multiprocessor.
#define KERNEL(name, Args, threads, blocks) \
  extern "C" __attribute__((global, launch_bounds(threads, blocks))) void name(const Args args)

namespace diemux::kernels::cuda {

using Float2 = float __attribute__((ext_vector_type(2)));
using Float4 = float __attribute__((ext_vector_type(4)));
using Word2 = u32 __attribute__((ext_vector_type(2)));
using Word4 = u32 __attribute__((ext_vector_type(4)));

// Keeps the compiler from moving what depends on `value` out of a loop, where it would hold a
// register throughout.
DEVICE u32 unhoisted(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

DEVICE u32 thread_index() {
#ifdef UNHOISTED_THREAD_INDEX
  return unhoisted(__nvvm_read_ptx_sreg_tid_x());
#else
  return __nvvm_read_ptx_sreg_tid_x();
#endif
}
DEVICE u32 block_threads() {
  return __nvvm_read_ptx_sreg_ntid_x();
}
DEVICE u32 block_x() {
  return __nvvm_read_ptx_sreg_ctaid_x();
}
DEVICE u32 block_y() {
  return __nvvm_read_ptx_sreg_ctaid_y();
}
DEVICE u32 block_z() {
  return __nvvm_read_ptx_sreg_ctaid_z();
}
DEVICE u32 blocks_x() {
  return __nvvm_read_ptx_sreg_nctaid_x();
}
// The warp's place in its multiprocessor. It is only a hint.
DEVICE u32 warp_seat() {
  return __nvvm_read_ptx_sreg_warpid();
}

extern __attribute__((shared, aligned(16))) float dynamic_shared_floats[];
DEVICE float* dynamic_shared() {
  return dynamic_shared_floats;
}

// It wraps, and may advance only once a microsecond.
DEVICE u32 clock_ns() {
  u32 now;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
  return now;
}

// Between looks at host memory, so that the card's other die keeps nearly all of their link.
DEVICE void pause_ns(u32 length) {
  for (const u32 start = clock_ns(); clock_ns() - start < length;) continue;
}

DEVICE void sync_block() {
  __syncthreads();
}
DEVICE void sync_warp() {
  __nvvm_bar_warp_sync(~0U);
}
DEVICE void fence_device() {
  __nvvm_membar_gl();
}
DEVICE void fence_system() {
  __nvvm_membar_sys();
}

// All 32 lanes must take part.
DEVICE u32 shuffle_xor(u32 value, u32 lanes) {
  return __nvvm_shfl_sync_bfly_i32(~0U, value, lanes, 31);
}
DEVICE u32 shuffle_from(u32 value, u32 lane) {
  return __nvvm_shfl_sync_idx_i32(~0U, value, lane, 31);
}

DEVICE u32 atomic_add(u32* total, u32 value) {
  return __nvvm_atom_add_gen_i(reinterpret_cast<int*>(total), value);
}

DEVICE float load_constant(const float* from) {
  return __nvvm_ldg_f(from);
}
DEVICE Float4 load_constant(const Float4* from) {
  return __nvvm_ldg_f4(from);
}
DEVICE Word2 load_constant(const Word2* from) {
  return __nvvm_ldg_ui2(from);
}
DEVICE Word4 load_constant(const Word4* from) {
  return __nvvm_ldg_ui4(from);
}

// Starts a sector on its way from VRAM to the L2 cache.
DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

DEVICE float exp2_approx(float x) {
  return __nvvm_ex2_approx_f(x);
}
DEVICE float log2_approx(float x) {
  return __nvvm_lg2_approx_f(x);
}
DEVICE float sin_approx(float x) {
  return __nvvm_sin_approx_f(x);
}
DEVICE float cos_approx(float x) {
  return __nvvm_cos_approx_f(x);
}
DEVICE float rsqrt_approx(float x) {
  return __nvvm_rsqrt_approx_f(x);
}
// Within two units in the last place, and without the subroutine that exact division calls.
DEVICE float divide(float a, float b) {
  float quotient;
  asm("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(a), "f"(b));
  return quotient;
}

}  // namespace diemux::kernels::cuda

#endif
