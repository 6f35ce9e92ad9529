// A seed that its parser refuses would leave the fuzzer at the first check.

#include <gtest/gtest.h>

#include "tests/fuzz/target.h"

namespace diemux::fuzz {
namespace {

TEST(FuzzTargets, TakeTheirSeedsAndRefuseNoise) {
  for (const Target* target : kTargets) {
    const std::vector<std::string> seeds = target->seeds();
    EXPECT_FALSE(seeds.empty()) << target->name;
    for (std::size_t i = 0; i < seeds.size(); ++i) {
      EXPECT_TRUE(target->run(seeds[i])) << target->name << " seed " << i + 1;
    }
    EXPECT_FALSE(target->run("a{{\xFF")) << target->name;
  }
}

}  // namespace
}  // namespace diemux::fuzz
