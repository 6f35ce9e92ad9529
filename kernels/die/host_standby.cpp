#include "kernels/die/host_standby.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "kernels/ops/ring.h"

namespace diemux::kernels {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Clock::duration kShortestSleep = std::chrono::microseconds(20);
constexpr Clock::duration kLongestSleep = std::chrono::microseconds(250);

}  // namespace

void pause_after(Clock::duration waited) {
  std::this_thread::sleep_for(std::clamp(waited / 8, kShortestSleep, kLongestSleep));
}

bool await_step(std::byte* ring, const RingLayout& layout, const Program& program,
                std::uint32_t number, const StandbyOrder& order) {
  StandbyWords& words = standby_words(ring, layout, program.die());
  const std::atomic_ref ended_order(words.ended_order);
  if (ended_order == order.id) return false;
  auto* marks = reinterpret_cast<StageMark*>(ring + number % layout.depth * layout.mailbox_bytes +
                                             layout.marks);
  for (const Clock::time_point start = Clock::now();;) {
    const Clock::duration waited = Clock::now() - start;
    const bool has_arrived =
        program.stage == 0 || std::atomic_ref(marks[program.first_die() - 1].number) == number;
    const Wait wait = judge_wait(std::atomic_ref(words.permit), order.id, number, has_arrived);
    if (wait == Wait::kRun) return true;
    if (wait == Wait::kLeave || waited > std::chrono::milliseconds(order.patience_ms)) break;
    pause_after(waited);
  }
  ended_order = order.id;
  return false;
}

}  // namespace diemux::kernels
