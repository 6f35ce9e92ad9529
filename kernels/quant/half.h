#pragma once

// 16-bit floats in plain integer arithmetic, because the rig's CPU has no F16C. Narrowing rounds to
// the nearest value, and a tie to the even one.

#include <bit>
#include <cstdint>

namespace diemux::kernels {

// Without branches, so that loops over it vectorize.
inline float half_to_float(std::uint16_t half) {
  constexpr std::uint32_t kRebias = (127 - 15) << 23;
  const std::uint32_t magnitude = half & 0x7FFFU;
  const std::uint32_t is_special = 0U - static_cast<std::uint32_t>(magnitude >= 0x7C00U);
  const std::uint32_t is_small = 0U - static_cast<std::uint32_t>(magnitude < 0x0400U);
  const std::uint32_t normal = (magnitude << 13) + kRebias + (is_special & kRebias);
  const auto small = std::bit_cast<std::uint32_t>(
      static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24F);
  const std::uint32_t sign = (half & 0x8000U) << 16;
  return std::bit_cast<float>(sign | (small & is_small) | (normal & ~is_small));
}

inline std::uint16_t float_to_half(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = (bits >> 16) & 0x8000U;
  const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
  if (magnitude > 0x7F800000U) return sign | 0x7E00U;   // NaN
  if (magnitude >= 0x477FF000U) return sign | 0x7C00U;  // 65520 and more round to infinity.
  if (magnitude < 0x38800000U) {
    // Below 2^-14 a half counts in steps of 2^-24, and so does a float between 0.5 and 1.
    const float shifted = std::bit_cast<float>(magnitude) + 0.5F;
    return sign | (std::bit_cast<std::uint32_t>(shifted) & 0x7FFU);
  }
  const std::uint32_t rounded = magnitude + 0xFFFU + ((magnitude >> 13) & 1);
  return sign | ((rounded - ((127 - 15) << 23)) >> 13);
}

inline float bfloat_to_float(std::uint16_t bfloat) {
  return std::bit_cast<float>(std::uint32_t{bfloat} << 16);
}

inline std::uint16_t float_to_bfloat(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return (bits >> 16) | 0x40U;  // A NaN stays one.
  return (bits + 0x7FFFU + ((bits >> 16) & 1)) >> 16;
}

}  // namespace diemux::kernels
