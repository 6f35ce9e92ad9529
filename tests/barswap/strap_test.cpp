#include "barswap/module/strap.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <utility>

namespace {

constexpr std::uint64_t kMiB = 1 << 20;
// Bits 17:14 are 8, for 16 GiB. The others stand for straps that must not change.
constexpr std::uint32_t kBoardStraps = 0x0042009a;

// A die's strap register. A write counts only with bit 31, and lands when a read pushes it.
struct StrapModel {
  enum class Fault { kNone, kOffTheBus, kRegisterIgnoresWrites, kBarIgnoresRegister, kOtherChip };

  std::uint32_t read() {
    if (const auto value = std::exchange(posted, std::nullopt)) {
      const bool overrides = (*value >> 31) != 0 && fault != Fault::kRegisterIgnoresWrites;
      straps = overrides ? *value : kBoardStraps;
    }
    if (fault == Fault::kOtherChip) return 0x1234;
    return fault == Fault::kOffTheBus ? ~0U : straps;
  }

  std::uint64_t bar1_size() const {
    const std::uint32_t source = fault == Fault::kBarIgnoresRegister ? kBoardStraps : straps;
    return 64 * kMiB << (source >> 14 & 0xf);
  }

  Fault fault = Fault::kNone;
  std::uint32_t straps = kBoardStraps;
  std::optional<std::uint32_t> posted;
  int writes = 0;
};

const bar_swap_strap_ops kOps = {
    [](void* die) -> __u32 { return static_cast<StrapModel*>(die)->read(); },
    [](void* die, __u32 value) {
      static_cast<StrapModel*>(die)->posted = value;
      ++static_cast<StrapModel*>(die)->writes;
    },
    [](void* die) -> __u64 { return static_cast<StrapModel*>(die)->bar1_size(); }};

TEST(Strap, ShrinksBar1AloneAndCanBeUndone) {
  StrapModel die;
  __u32 original = 0;
  ASSERT_EQ(bar_swap_shrink_bar1(&kOps, &die, &original), BAR_SWAP_STRAP_TOOK);
  EXPECT_EQ(die.straps, 0x8040809aU);
  EXPECT_EQ(die.bar1_size(), 256 * kMiB);

  EXPECT_EQ(bar_swap_set_strap(&kOps, &die, original), 16384 * kMiB);
  EXPECT_EQ(die.straps, kBoardStraps);
}

TEST(Strap, OneThatDoesNotTakeIsReportedAndPutBack) {
  for (const auto fault :
       {StrapModel::Fault::kRegisterIgnoresWrites, StrapModel::Fault::kBarIgnoresRegister}) {
    StrapModel die{fault};
    __u32 original = 0;
    EXPECT_EQ(bar_swap_shrink_bar1(&kOps, &die, &original), BAR_SWAP_STRAP_IGNORED);
    EXPECT_EQ(die.straps, kBoardStraps);
  }
}

TEST(Strap, NothingIsWrittenToARegisterThatMakesNoSense) {
  StrapModel silent{StrapModel::Fault::kOffTheBus};
  StrapModel other{StrapModel::Fault::kOtherChip};
  __u32 original = 0;
  EXPECT_EQ(bar_swap_shrink_bar1(&kOps, &silent, &original), BAR_SWAP_STRAP_SILENT);
  EXPECT_EQ(bar_swap_shrink_bar1(&kOps, &other, &original), BAR_SWAP_STRAP_FOREIGN);
  EXPECT_EQ(silent.writes + other.writes, 0);
}

}  // namespace
