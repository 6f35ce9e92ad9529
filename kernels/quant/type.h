#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string_view>

namespace diemux::kernels {

// A weight format. The values are GGUF's type ids.
enum class QuantType : std::uint32_t {
  kF32 = 0,
  kF16 = 1,
  kQ4_0 = 2,
  kQ4_1 = 3,
  kQ5_0 = 6,
  kQ5_1 = 7,
  kQ8_0 = 8,
  kQ2_K = 10,
  kQ3_K = 11,
  kQ4_K = 12,
  kQ5_K = 13,
  kQ6_K = 14,
  kIQ2_XXS = 16,
  kIQ2_XS = 17,
  kIQ3_XXS = 18,
  kIQ1_S = 19,
  kIQ4_NL = 20,
  kIQ3_S = 21,
  kIQ2_S = 22,
  kIQ4_XS = 23,
  kIQ1_M = 29,
  kBF16 = 30,
  kMXFP4 = 39,
  kQ1_0 = 41,
};

// How a GGUF file stores a type: each row is a run of blocks.
struct QuantInfo {
  QuantType type;
  std::string_view name;
  std::uint32_t block_weights;
  std::uint32_t block_bytes;
};

inline constexpr std::array<QuantInfo, 24> kQuantTypes{{
    {QuantType::kF32, "F32", 1, 4},          {QuantType::kF16, "F16", 1, 2},
    {QuantType::kBF16, "BF16", 1, 2},        {QuantType::kQ8_0, "Q8_0", 32, 34},
    {QuantType::kQ4_0, "Q4_0", 32, 18},      {QuantType::kQ4_1, "Q4_1", 32, 20},
    {QuantType::kQ5_0, "Q5_0", 32, 22},      {QuantType::kQ5_1, "Q5_1", 32, 24},
    {QuantType::kQ2_K, "Q2_K", 256, 84},     {QuantType::kQ3_K, "Q3_K", 256, 110},
    {QuantType::kQ4_K, "Q4_K", 256, 144},    {QuantType::kQ5_K, "Q5_K", 256, 176},
    {QuantType::kQ6_K, "Q6_K", 256, 210},    {QuantType::kIQ3_XXS, "IQ3_XXS", 256, 98},
    {QuantType::kIQ4_NL, "IQ4_NL", 32, 18},  {QuantType::kIQ4_XS, "IQ4_XS", 256, 136},
    {QuantType::kIQ3_S, "IQ3_S", 256, 110},  {QuantType::kIQ2_XXS, "IQ2_XXS", 256, 66},
    {QuantType::kIQ2_XS, "IQ2_XS", 256, 74}, {QuantType::kIQ2_S, "IQ2_S", 256, 82},
    {QuantType::kIQ1_S, "IQ1_S", 256, 50},   {QuantType::kIQ1_M, "IQ1_M", 256, 56},
    {QuantType::kMXFP4, "MXFP4", 32, 17},    {QuantType::kQ1_0, "Q1_0", 128, 18},
}};

constexpr const QuantInfo& quant_info(QuantType type) {
  for (const QuantInfo& info : kQuantTypes) {
    if (info.type == type) return info;
  }
  throw std::invalid_argument("unknown weight type");
}

// Bytes of one row in a GGUF file. `columns` is a multiple of the type's block.
constexpr std::uint64_t row_bytes(QuantType type, std::uint64_t columns) {
  const QuantInfo& info = quant_info(type);
  return columns / info.block_weights * info.block_bytes;
}

}  // namespace diemux::kernels
