#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "barswap/slot/sim_slot.h"
#include "barswap/state/rig_state.h"

namespace diemux::barswap {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(SimSlot, AFailedSwapLeavesTheSlotEmpty) {
  SimSlot slot({.die_count = 2, .failure = SwapFailure{.die = 1, .after = 1}});
  slot.acquire(1);
  slot.acquire(1);  // Not a move.
  slot.acquire(0);
  EXPECT_THROW(slot.acquire(2), SlotError);
  EXPECT_EQ(slot.holder(), 0U);
  EXPECT_THAT([&] { slot.acquire(1); }, ThrowsMessage<SlotError>(HasSubstr("die 1")));
  EXPECT_EQ(slot.holder(), std::nullopt);
}

TEST(SimSlot, ASwapTakesAtLeastItsTime) {
  const std::chrono::milliseconds swap_time(20);
  SimSlot slot({.die_count = 2, .swap_time = swap_time});
  const auto start = std::chrono::steady_clock::now();
  slot.acquire(1);
  EXPECT_GE(std::chrono::steady_clock::now() - start, swap_time);
}

class SavedState : public ::testing::Test {
 protected:
  ~SavedState() override { std::filesystem::remove_all(folder_); }

  std::string pattern_ = ::testing::TempDir() + "diemux-state-XXXXXX";
  std::filesystem::path folder_ = ::mkdtemp(pattern_.data());
  RigState state_{folder_ / "state"};
};

TEST_F(SavedState, RemembersTheLayout) {
  EXPECT_FALSE(state_.layout_choice());
  state_.save_layout_choice({.layout = "shrink", .cards = {0, 3}, .slot = "0xc00000000"});
  const LayoutChoice choice = state_.layout_choice().value();
  EXPECT_EQ(choice.layout, "shrink");
  EXPECT_THAT(choice.cards, ::testing::ElementsAre(0, 3));
  EXPECT_EQ(choice.slot, "0xc00000000");
}

TEST_F(SavedState, AVerdictCountsOnlyForItsRig) {
  Survey survey{
      .dies = {{.address = "0000:03:00.0", .swappable = true}, {.address = "0000:04:00.0"}}};
  state_.save_overlap_verdict(rig_fingerprint(survey), true);
  EXPECT_EQ(state_.overlap_verdict(rig_fingerprint(survey)), true);
  survey.dies[1].swappable = true;
  EXPECT_EQ(state_.overlap_verdict(rig_fingerprint(survey)), std::nullopt);
}

TEST_F(SavedState, AStepsNoteOutlivesAProcessThatNeverEndsIt) {
  { const RiskyStep step(state_, "a step that ends"); }
  EXPECT_FALSE(state_.unfinished_step());
  if (::fork() == 0) {
    const RiskyStep step(state_, "binding die 2");
    std::_Exit(0);
  }
  ::wait(nullptr);
  EXPECT_EQ(state_.unfinished_step().value().description, "binding die 2");
  EXPECT_FALSE(state_.unfinished_step().value().earlier_boot);
}

TEST_F(SavedState, ANewerOrDamagedFileIsNotGuessedAt) {
  state_.save_layout_choice({.layout = "swap"});
  for (const char* text :
       {"diemux-rig-state 2\nlayout=swap\n", "", "diemux-rig-state 1\nlayout=swap\ncards=one\n"}) {
    std::ofstream(folder_ / "state/layout") << text;
    EXPECT_THAT([&] { state_.layout_choice(); },
                ThrowsMessage<std::runtime_error>(HasSubstr("Delete it")));
  }
}

}  // namespace
}  // namespace diemux::barswap
