#include "daemon/api/mask_thread.h"

#include <gtest/gtest.h>

#include <future>
#include <semaphore>

#include "model/work/budget.h"

namespace diemux::api {
namespace {

using namespace std::chrono_literals;

constexpr text::Token kRefused = 7;
constexpr text::Token kEndless = 8;
constexpr text::Token kHungry = 9;

// Its mask spells the tokens that it holds, a digit each.
class DigitMatcher : public grammar::Matcher {
 public:
  ~DigitMatcher() override { destroyed.set_value(); }

  void fill_mask(std::span<std::uint32_t> mask) override {
    while (digits_ % 10 == kEndless) work::check();
    if (digits_ % 10 == kHungry) throw std::bad_alloc();
    mask[0] = digits_;
  }
  void accept(text::Token token) override {
    if (token == kRefused) throw std::runtime_error("refused");
    digits_ = digits_ * 10 + token;
  }
  void roll_back(std::uint32_t tokens) override {
    while (tokens-- > 0) digits_ /= 10;
  }
  chat::Enforcement enforcement() const override { return {}; }

  std::promise<void> destroyed;

 private:
  std::uint32_t digits_ = 0;
};

class MaskThread : public testing::Test {
 protected:
  MaskThread() {
    auto matcher = std::make_unique<DigitMatcher>();
    destroyed = matcher->destroyed.get_future();
    constraint = make_mask_thread(std::move(matcher), 32);
    constraint->on_ready([this] { wakes.release(); });
  }

  std::uint32_t mask() {
    while (!constraint->is_ready()) wakes.acquire();
    return constraint->mask()[0];
  }

  std::counting_semaphore<> wakes{0};
  std::future<void> destroyed;
  std::unique_ptr<engine::Constraint> constraint;
};

TEST_F(MaskThread, FollowsMovesThatComeWhileItWorks) {
  for (int round = 0; round < 500; ++round) {
    constraint->accept(1);
    constraint->accept(2);
    constraint->is_ready();
    constraint->roll_back(1);
    constraint->accept(3);
    constraint->is_ready();
    constraint->accept(4);
    ASSERT_EQ(mask(), 134);
    constraint->roll_back(3);
  }
  EXPECT_EQ(mask(), 0);
}

TEST_F(MaskThread, ForgetsTheFailureOfAGuessThatIsUndone) {
  constraint->accept(1);
  for (const text::Token token : {kRefused, kHungry}) {
    constraint->accept(token);
    EXPECT_THROW(mask(), std::runtime_error);
    constraint->roll_back(1);
    EXPECT_EQ(mask(), 1);
  }
}

TEST_F(MaskThread, NeitherWaitsForAnEndlessMaskNorLeavesItRunning) {
  constraint->accept(kEndless);
  EXPECT_FALSE(constraint->is_ready());
  constraint.reset();
  // The mask's own budget would end it later than this.
  EXPECT_EQ(destroyed.wait_for(8s), std::future_status::ready);
}

}  // namespace
}  // namespace diemux::api
