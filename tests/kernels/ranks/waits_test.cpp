// What a rank does when another sends nothing, or something wrong. Every wait must end.

#include <gtest/gtest.h>

#include <cstring>
#include <list>
#include <thread>

#include "kernels/selftest/builder.h"
#include "tests/kernels/ranks/dies.h"

namespace diemux::kernels::selftest {
namespace {

constexpr std::uint32_t kForeverMs = 3'600'000;

struct Pages {
  alignas(4096) std::array<std::byte, kSharedBytes> bytes;
};

// They are never freed, since a GPU keeps what was shared with it until the process ends.
std::span<std::byte> fresh_pages() {
  static std::list<Pages> all;
  return all.emplace_back().bytes;
}

// One step, in which two ranks gather the embedding first. Here they run one after the other.
class Waits : public testing::TestWithParam<bool> {
 protected:
  Waits() { die_->share(lease_, memory_); }

  static Case lone_step() {
    Builder b(320);
    b.embed();
    return {.stages = {b.predict()}, .script = {{RowKind::kDecode, {{0, 1}}}}};
  }

  StepStatus run(std::uint32_t rank, std::uint32_t patience_ms) {
    player_.load(lease_, *die_, 0, rank,
                 [&](Program& program) { program.rank.patience_ms.fill(patience_ms); });
    die_->queue_step(lease_, player_.forms()[0]);
    die_->wait(lease_);
    return StepReader(memory_, player_.shape()).status(1, rank).value();
  }

  // Leaves rank 0's first packets in its outbox, as if it were still waiting.
  void start_first_rank() {
    ASSERT_EQ(run(0, 1), StepStatus::kRankSilent);
    const RingLayout layout = ring_layout(player_.shape());
    std::memset(memory_.data() + 1 % layout.depth * layout.mailbox_bytes + layout.marks, 0,
                sizeof(StageMark));
  }

  Packet& first_packet() {
    const Program program = rank_of(case_.stages[0].program, {.ranks = 2}, 0).program;
    const Postboxes boxes = postboxes(memory_.data(), ring_layout(player_.shape()), program);
    return Round{.step = 1, .channel = 0, .count = 1}.packet(boxes.outboxes, 0);
  }

  const Lease lease_ = Lease::permanent();
  std::span<std::byte> memory_ = fresh_pages();
  std::unique_ptr<Die> die_ = GetParam() ? open_cuda() : open_cpu();
  Case case_ = lone_step();
  Player player_{case_, case_.script, memory_, {.ranks = 2}};
};

TEST_P(Waits, EndWhenPatienceDoes) {
  EXPECT_EQ(run(1, 20), StepStatus::kRankSilent);
}

TEST_P(Waits, EndWhenAnotherRankHasFailed) {
  EXPECT_EQ(run(0, 1), StepStatus::kRankSilent);
  EXPECT_EQ(run(1, kForeverMs), StepStatus::kRankFailed);
}

TEST_P(Waits, EndWhenTheHostCallsTheStepOff) {
  const std::jthread host([this] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    call_off_steps(memory_, player_.shape());
  });
  EXPECT_EQ(run(1, kForeverMs), StepStatus::kRankFailed);
}

TEST_P(Waits, EndAtAPacketThatIsDamaged) {
  start_first_rank();
  first_packet().values[kPacketValues - 1] ^= 1;
  EXPECT_EQ(run(1, kForeverMs), StepStatus::kBadExchange);
}

TEST_P(Waits, EndAtAPacketThatIsMeantForAnotherSeat) {
  start_first_rank();
  Packet* seats = &first_packet();
  std::swap(seats[0], seats[2]);
  EXPECT_EQ(run(1, kForeverMs), StepStatus::kBadExchange);
}

INSTANTIATE_TEST_SUITE_P(, Waits, testing::Bool(),
                         [](const auto& instance) { return instance.param ? "cuda" : "cpu"; });

}  // namespace
}  // namespace diemux::kernels::selftest
