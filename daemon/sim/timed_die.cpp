#include "daemon/sim/timed_die.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <thread>

#include "daemon/protocol/clock.h"
#include "kernels/die/host_exchange.h"
#include "kernels/die/host_standby.h"
#include "kernels/ops/k80_times.h"
#include "kernels/ops/ring.h"
#include "kernels/ops/transfers.h"

namespace diemux::sim {
namespace {

using kernels::Lease;

class TimedDie final : public kernels::Die {
 public:
  explicit TimedDie(std::uint64_t memory_bytes) : memory_bytes_(memory_bytes) {}

  kernels::DieInfo info(const Lease&) override {
    return {.name = "timed die", .total_bytes = memory_bytes_, .free_bytes = memory_bytes_};
  }

  void load(const Lease&, const kernels::Program& program, std::byte* ring,
            const kernels::RingLayout& layout) override {
    program_ = program;
    drafter_ = program.has_drafter() ? kernels::drafter_of(program) : kernels::Program{};
    ring_ = ring;
    layout_ = layout;
    number_ = 0;
    exchange_.emplace(program, ring, layout);
  }

  void queue_mark(const Lease&, std::uint32_t* mark, std::uint32_t value) override {
    std::atomic_ref(*mark).store(value, std::memory_order_release);
  }

  void queue_step(const Lease&, const kernels::StepForm& form) override {
    const kernels::StepControl& control = next_control();
    const kernels::StepStatus status = meet_other_ranks(form.kind);
    const protocol::Time start = protocol::Clock::now();
    double seconds = kernels::k80::step_seconds(program_, control.kind, spans_of(control));
    if (form.follows && program_.has_drafter()) {
      seconds += kernels::k80::drafting_seconds(drafter_, control.kind, spans_of(control),
                                                form.draft_passes);
    }
    if (status == kernels::StepStatus::kOk)
      std::this_thread::sleep_until(start + protocol::from_seconds(seconds));

    std::byte* mailbox = mailbox_of(++number_);
    auto& mark = reinterpret_cast<kernels::StageMark*>(mailbox + layout_.marks)[program_.die()];
    mark.status = status;
    // Nothing ever writes the predictions or the rows, so they are zeros.
    const std::uint32_t key = kernels::hand_off_key(number_, program_.die());
    mark.checksum =
        program_.capacity.returns_rows != 0
            ? kernels::checksum(key, mailbox + layout_.residual,
                                std::size_t{control.row_count} * layout_.width)
            : kernels::checksum(key, mailbox + layout_.predictions,
                                prediction_count(control) * sizeof(kernels::Prediction) / 4);
    std::atomic_ref(mark.number).store(number_, std::memory_order_release);
  }

  void queue_standby(const Lease& lease, const kernels::StepForm& form,
                     const kernels::StandbyOrder& order) override {
    if (ring_ == nullptr) throw kernels::DieError("a step before any program");
    std::uint32_t left = order.steps;
    for (; left > 0 && await_step(ring_, layout_, program_, number_ + 1, order); --left) {
      queue_step(lease, form);
    }
    std::this_thread::sleep_for(
        protocol::from_seconds(left * kernels::k80::dismissed_seconds(program_)));
  }

  void queue_renumber(const Lease&, std::uint32_t last_step) override { number_ = last_step; }

  std::vector<double> profile_step(const Lease& lease, const kernels::StepForm& form) override {
    std::vector<double> seconds;
    for (const kernels::Operation& operation : program_.operations) {
      seconds.push_back(kernels::k80::operation_seconds(program_, operation, form.kind,
                                                        spans_of(next_control())));
    }
    queue_step(lease, form);
    return seconds;
  }

  kernels::Ceilings measure_ceilings(const Lease&) override {
    const kernels::DieSpeeds& speeds = kernels::k80::kSpeeds;
    return {speeds.memory_bytes_per_s, speeds.flops_per_s};
  }

  void share(const Lease&, std::span<std::byte>) override {}
  void queue_upload(const Lease&, const kernels::Upload&) override {}
  void wait(const Lease&) override {}
  void check(const Lease&) override {}
  void write_pattern(const Lease&, std::uint64_t, std::uint32_t) override { refuse_pattern(); }
  std::uint64_t count_pattern_errors(const Lease&, std::uint32_t) override { refuse_pattern(); }

 private:
  [[noreturn]] static void refuse_pattern() {
    throw kernels::DieError("a timed die has no memory to test; leave out --sim-timed");
  }

  // Once, at the start. The table of costs has the time of a step's real exchanges.
  kernels::StepStatus meet_other_ranks(kernels::RowKind kind) {
    kernels::HostExchange& exchange = exchange_.value();
    exchange.begin_step(number_ + 1, kind);
    if (program_.rank.count > 1) {
      exchange.run(transfer_of(kernels::TransferKind::kGather, program_.rank, {.repeats = 1}), 0);
    }
    return exchange.status();
  }

  std::byte* mailbox_of(std::uint32_t number) const {
    if (ring_ == nullptr) throw kernels::DieError("a step before any program");
    return ring_ + number % layout_.depth * layout_.mailbox_bytes;
  }

  const kernels::StepControl& next_control() const {
    return *reinterpret_cast<const kernels::StepControl*>(mailbox_of(number_ + 1));
  }

  std::uint64_t memory_bytes_;
  kernels::Program program_;
  kernels::Program drafter_;
  std::byte* ring_ = nullptr;
  kernels::RingLayout layout_{};
  std::optional<kernels::HostExchange> exchange_;
  std::uint32_t number_ = 0;
};

}  // namespace

std::unique_ptr<kernels::Die> open_timed_die(std::uint64_t memory_bytes) {
  return std::make_unique<TimedDie>(memory_bytes);
}

}  // namespace diemux::sim
