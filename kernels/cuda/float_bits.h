#pragma once

// The primitives that formats.h needs, on a GPU and on the host, where tests check the formats.

#include <cstdint>

#include "kernels/ops/portable.h"

#ifndef __CUDA__
#include "kernels/quant/half.h"
#endif

namespace diemux::kernels::cuda {

DIEMUX_PORTABLE float as_float(std::uint32_t word) {
  return __builtin_bit_cast(float, word);
}
DIEMUX_PORTABLE std::uint32_t as_word(float value) {
  return __builtin_bit_cast(std::uint32_t, value);
}

// For exponents from -126 to 127.
DIEMUX_PORTABLE float power_of_two(int exponent) {
  return as_float(static_cast<std::uint32_t>(exponent + 127) << 23);
}

// table[word >> shift & mask], with the scaling to bytes folded into the one shift.
template <typename Entry>
DIEMUX_PORTABLE std::uint32_t table_entry(const Entry* table, std::uint32_t word, int shift,
                                          std::uint32_t mask) {
  constexpr int kScaling = sizeof(Entry) / 2;
  shift -= kScaling;
  const std::uint32_t offset = (shift < 0 ? word << -shift : word >> shift) & mask << kScaling;
  return *reinterpret_cast<const Entry*>(reinterpret_cast<const char*>(table) + offset);
}

#ifdef __CUDA__

// Of the low 16 bits.
DIEMUX_PORTABLE float from_half(std::uint32_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<std::uint16_t>(bits)));
  return value;
}

DIEMUX_PORTABLE std::uint32_t to_half(float value) {
  std::uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// Also for plain shifts by whole bytes, which ptxas would turn into a permute at half the rate.
DIEMUX_PORTABLE std::uint32_t funnel_right(std::uint32_t low, std::uint32_t high, int shift) {
  std::uint32_t window;
  asm("shf.r.wrap.b32 %0, %1, %2, %3;" : "=r"(window) : "r"(low), "r"(high), "r"(shift));
  return window;
}

// Byte n of the result is the one of the eight that digit n names.
DIEMUX_PORTABLE std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high,
                                         std::uint32_t digits) {
  return __nvvm_prmt(low, high, digits);
}

// Loads through the read-only cache, so only what no running kernel writes.
DIEMUX_PORTABLE std::uint8_t load_constant(const std::uint8_t* from) {
  return __nvvm_ldg_uc(from);
}
DIEMUX_PORTABLE std::uint16_t load_constant(const std::uint16_t* from) {
  return __nvvm_ldg_us(from);
}
DIEMUX_PORTABLE std::uint32_t load_constant(const std::uint32_t* from) {
  return __nvvm_ldg_ui(from);
}

#else

inline float from_half(std::uint32_t bits) {
  return half_to_float(static_cast<std::uint16_t>(bits));
}
inline std::uint32_t to_half(float value) {
  return float_to_half(value);
}

inline std::uint32_t funnel_right(std::uint32_t low, std::uint32_t high, int shift) {
  return static_cast<std::uint32_t>((std::uint64_t{high} << 32 | low) >> shift);
}

inline std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t digits) {
  std::uint32_t picked = 0;
  for (int n = 0; n < 4; ++n) {
    picked |= ((std::uint64_t{high} << 32 | low) >> (8 * (digits >> (4 * n) & 7)) & 255) << (8 * n);
  }
  return picked;
}

template <typename T>
T load_constant(const T* from) {
  return *from;
}

#endif

}  // namespace diemux::kernels::cuda
