#include "daemon/checks/standby.h"

#include <algorithm>
#include <array>

#include "daemon/pipeline/dispatcher.h"

namespace diemux::checks {
namespace {

using protocol::Clock;
using protocol::Duration;
using protocol::Time;

constexpr std::uint32_t kSteps = pipeline::StandbyPolicy::kMostSteps;
constexpr std::uint32_t kShortPatienceMs = 50;
constexpr Duration kPollInterval = std::chrono::microseconds(20);

class StandbyCheck {
 public:
  StandbyCheck(rig::Group& group, ProbedDie& tested, ProbedDie& other)
      : group_(group), tested_(tested), other_(other), board_(tested.probe.standby_board()) {}
  StandbyCheck(const StandbyCheck&) = delete;
  StandbyCheck& operator=(const StandbyCheck&) = delete;
  ~StandbyCheck() { board_.set_permit(0, {}); }

  // All but two of an order's steps, which are then dismissed.
  double run_steps() {
    give_order(kSteps, kernels::kMaxStandbyPatienceMs);
    if (has_ended()) throw NoStandby("its driver's launches block behind a step that waits");
    std::array<Duration, kSteps - 2> trips{};
    for (Duration& trip : trips) trip = run_step();
    board_.set_permit(0, {});
    if (!comes_true([this] { return has_ended(); }, std::chrono::seconds(1))) {
      throw NoStandby("it went on waiting for a second after it was told to stop");
    }
    std::ranges::sort(trips);
    return 1e6 * protocol::seconds(trips[trips.size() / 2]);
  }

  void let_order_lapse() {
    give_order(2, kShortPatienceMs);
    if (!comes_true([this] { return has_ended(); }, std::chrono::seconds(2))) {
      throw NoStandby("it does not give up waiting by itself");
    }
  }

 private:
  void give_order(std::uint32_t steps, std::uint32_t patience_ms) {
    board_.set_permit(0, {++order_, tested_.probe.last_step()});
    tested_.die.call(worker::call::StandBy{{.kind = kernels::RowKind::kDecode, .row_count = 1},
                                           {order_, steps, patience_ms}});
    other_.die.check();  // Takes the slot.
  }

  Duration run_step() {
    SiluProbe& probe = tested_.probe;
    probe.prepare(1);
    const Time start = Clock::now();
    board_.set_permit(0, {order_, probe.last_step()});
    const auto is_done = [&probe] { return probe.unfinished_steps() == 0; };
    comes_true([&] { return is_done() || has_ended(); }, tested_.die.patience);
    const Duration trip = Clock::now() - start;
    if (!is_done()) throw NoStandby("it does not see what the host writes while it waits");
    probe.check(probe.last_step());
    return trip;
  }

  bool has_ended() const { return board_.ended_order(0) == order_; }

  // Without any visit.
  template <typename Condition>
  bool comes_true(const Condition& condition, Duration patience) {
    for (const Time deadline = Clock::now() + patience;;) {
      const bool is_last_look = Clock::now() > deadline;
      if (condition()) return true;
      if (is_last_look) return false;
      group_.sleep_until(Clock::now() + kPollInterval);
    }
  }

  rig::Group& group_;
  ProbedDie& tested_;
  ProbedDie& other_;
  kernels::StandbyBoard board_;
  std::uint32_t order_ = 0;
};

}  // namespace

double check_standby(rig::Group& group, ProbedDie& tested, ProbedDie& other) {
  tested.probe.load();
  tested.probe.run();
  StandbyCheck check(group, tested, other);
  const double trip_us = check.run_steps();
  check.let_order_lapse();
  // It fails if a step that was dismissed has taken a number.
  tested.probe.run();
  return trip_us;
}

}  // namespace diemux::checks
