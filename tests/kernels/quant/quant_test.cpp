// Every type's decoding is compared with the gguf package in tests/e2e/test_accuracy.py.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

#include "kernels/quant/half.h"
#include "kernels/quant/rows.h"

namespace diemux::kernels {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

TEST(Half, EveryFiniteValueFollowsTheDefinition) {
  for (int bits = 0; bits < 0x7C00; ++bits) {
    const int exponent = bits >> 10;
    const auto fraction = static_cast<float>(bits & 1023);
    const float value =
        exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    ASSERT_EQ(half_to_float(bits), value) << bits;
    ASSERT_EQ(half_to_float(bits | 0x8000), -value) << bits;
    ASSERT_EQ(float_to_half(value), bits);
    ASSERT_EQ(float_to_half(-value), bits | 0x8000);
  }
}

TEST(Half, RoundsToNearestAndTiesToEven) {
  for (int bits = 0; bits < 0x7C00; ++bits) {
    const float next = bits == 0x7BFF ? 65536 : half_to_float(bits + 1);
    const float tie = (half_to_float(bits) + next) / 2;
    ASSERT_EQ(float_to_half(std::nextafter(tie, 0.0F)), bits);
    ASSERT_EQ(float_to_half(tie), bits + bits % 2);
    ASSERT_EQ(float_to_half(std::nextafter(tie, kInfinity)), bits + 1);
  }
}

TEST(Half, KeepsInfinityAndNan) {
  EXPECT_EQ(half_to_float(float_to_half(-kInfinity)), -kInfinity);
  EXPECT_EQ(half_to_float(float_to_half(1e30F)), kInfinity);
  const auto barely_nan = std::bit_cast<float>(0x7F800001U);
  EXPECT_TRUE(std::isnan(half_to_float(float_to_half(barely_nan))));
  EXPECT_TRUE(std::isnan(bfloat_to_float(float_to_bfloat(barely_nan))));
}

TEST(Bfloat, RoundsToNearestAndTiesToEven) {
  for (std::uint32_t bits = 0; bits < 0x7F80; ++bits) {
    const auto above = [bits](std::uint32_t low) { return std::bit_cast<float>(bits << 16 | low); };
    ASSERT_EQ(bfloat_to_float(bits), above(0));
    ASSERT_EQ(float_to_bfloat(above(0x7FFF)), bits);
    ASSERT_EQ(float_to_bfloat(above(0x8000)), bits + bits % 2);
    ASSERT_EQ(float_to_bfloat(above(0x8001)), bits + 1);
  }
}

std::vector<float> through_q8(std::vector<float> values) {
  values.resize(32);
  std::vector<std::byte> block(34);
  quantize_row(QuantType::kQ8_0, values, block);
  dequantize_row(QuantType::kQ8_0, block, values);
  return values;
}

TEST(Q8, RoundsHalvesAwayFromZero) {
  std::vector<float> expected{-127, 3, -3, 2, 0};
  expected.resize(32);
  EXPECT_EQ(through_q8({-127, 2.5F, -2.5F, 2.49F, 0.49F}), expected);
}

TEST(Q8, KeepsZerosAndDoesNotHideNan) {
  EXPECT_EQ(through_q8({}), std::vector<float>(32));
  EXPECT_EQ(through_q8({1e-42F}), std::vector<float>(32));
  EXPECT_TRUE(std::isnan(through_q8({1, std::nanf(""), 2})[1]));
  EXPECT_FALSE(std::isfinite(through_q8({1, kInfinity, 2})[1]));
}

TEST(Rows, RefusesSizesThatDisagreeAndTypesItCannotEncode) {
  std::vector<float> values(32);
  std::vector<std::byte> block(18);
  EXPECT_THROW(dequantize_row(QuantType::kQ8_0, block, values), std::invalid_argument);
  EXPECT_THROW(dequantize_row(QuantType::kQ4_K, {}, values), std::invalid_argument);
  EXPECT_THROW(quantize_row(QuantType::kQ4_0, values, block), std::invalid_argument);
  EXPECT_THROW(fill_random_blocks(QuantType::kQ8_0, 1, 1, block), std::invalid_argument);
}

TEST(RandomBlocks, HaveTheAskedMeanAndDeviation) {
  std::vector<float> values(1 << 17);
  for (const QuantInfo& info : kQuantTypes) {
    for (const float deviation : {1e-3F, 0.02F, 100.0F}) {
      std::vector<std::byte> blocks(row_bytes(info.type, values.size()));
      fill_random_blocks(info.type, 7, deviation, blocks);
      dequantize_row(info.type, blocks, values);
      double sum = 0;
      double squares = 0;
      for (const float value : values) {
        sum += value / deviation;
        squares += value / deviation * (value / deviation);
      }
      EXPECT_LT(std::abs(sum / values.size()), 0.05) << info.name << " at " << deviation;
      EXPECT_NEAR(std::sqrt(squares / values.size()), 1, 0.08) << info.name << " at " << deviation;
    }
  }
}

TEST(RandomBlocks, DependOnTheSeedAlone) {
  const auto blocks = [](std::uint64_t seed, std::byte before) {
    std::vector<std::byte> bytes(row_bytes(QuantType::kQ3_K, 256), before);
    fill_random_blocks(QuantType::kQ3_K, seed, 1, bytes);
    return bytes;
  };
  EXPECT_EQ(blocks(1, std::byte{0}), blocks(1, std::byte{255}));
  EXPECT_NE(blocks(1, std::byte{0}), blocks(2, std::byte{0}));
}

}  // namespace
}  // namespace diemux::kernels
