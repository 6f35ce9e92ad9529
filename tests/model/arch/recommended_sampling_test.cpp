#include "model/arch/recommended_sampling.h"

#include <gtest/gtest.h>

#include <cmath>
#include <tuple>

namespace diemux::arch {
namespace {

std::tuple<float, float, float, std::uint32_t> read(const gguf::Metadata& metadata) {
  const kernels::Sampling sampling = recommended_sampling(metadata);
  return {sampling.temperature, sampling.top_p, sampling.min_p, sampling.top_k};
}

TEST(RecommendedSampling, ComesFromTheFile) {
  gguf::Metadata metadata;
  metadata.set("general.sampling.temp", 0.6F);
  metadata.set("general.sampling.top_p", 0.95F);
  metadata.set("general.sampling.min_p", 0.05F);
  metadata.set("general.sampling.top_k", 20);
  EXPECT_EQ(read(metadata), std::tuple(0.6F, 0.95F, 0.05F, 20U));
}

TEST(RecommendedSampling, IsNeutralWhereMissingOrUnusable) {
  const std::tuple neutral(1.0F, 1.0F, 0.0F, 0U);
  gguf::Metadata metadata;
  EXPECT_EQ(read(metadata), neutral);
  metadata.set("general.sampling.temp", NAN);
  metadata.set("general.sampling.top_p", 95.0F);
  metadata.set("general.sampling.min_p", "low");
  metadata.set("general.sampling.top_k", -1);
  EXPECT_EQ(read(metadata), neutral);
}

}  // namespace
}  // namespace diemux::arch
