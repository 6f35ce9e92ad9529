#include "daemon/pipeline/recorder.h"

#include <utility>

#include "kernels/ops/costs.h"

namespace diemux::pipeline {

using kernels::StepControl;
using protocol::from_ns;
using protocol::Time;
using rig::Lane;

Recorder::Recorder(const Deployment& deployment)
    : deployment_(deployment), tallies_(deployment.shape().die_count()) {
  const kernels::Span row{.row_count = 1};
  for (std::uint32_t die = 0; die < tallies_.size(); ++die) {
    const kernels::Program& program = deployment.stage(die).program;
    for (const kernels::Operation& operation : program.operations) {
      tallies_[die].exchanged_row_bytes +=
          static_cast<std::uint64_t>(operation_traffic(program, operation, {&row, 1}).link_bytes());
    }
  }
}

void Recorder::count_traffic(std::uint32_t die, const StepControl& step) {
  Tally& tally = tallies_[die];
  ++tally.launches;
  tally.link_bytes += 4 * kernels::control_words(step.row_count, step.page_count) +
                      kernels::hand_off_bytes(deployment_.stage(die).program, spans_of(step)) +
                      step.row_count * tally.exchanged_row_bytes +
                      (die > 0 ? 2 : 1) * sizeof(kernels::StageMark);
  if (die + 1 < tallies_.size()) return;
  tally.link_bytes += prediction_count(step) * sizeof(kernels::Prediction);
  for (const kernels::FilterSizes& filter : step.filters) {
    tally.extra_link_bytes += filter.adjustment_count * sizeof(kernels::Adjustment) +
                              4ULL * filter.has_mask * layout_.mask_words;
  }
  for (const kernels::Span& span : spans_of(step)) {
    tally.extra_link_bytes +=
        4ULL * span.output_count * span.sampling.wants_logits * layout_.vocabulary;
  }
}

void Recorder::on_finish(std::uint32_t die, const StepControl& step,
                         std::optional<std::uint32_t> call, Time start, Time end) {
  count_traffic(die, step);
  tallies_[die].busy_ns += (end - start).count();
  if (trace_ == nullptr) return;
  const rig::Member& member = group_[die];
  trace_->add({Lane::Kind::kDie, member.index()},
              step.kind == kernels::RowKind::kPrefill ? "prefill" : "decode", start, end,
              {{"step", step.number}, {"rows", step.row_count}});
  if (!call) return;
  // The worker may not be back from the call yet, if the die computes inside it.
  const bool made = protocol::reached(member.queue().made, *call);
  const worker::CallQueue::Entry& entry = member.queue().entry(*call);
  trace_->add({Lane::Kind::kCpuWorker, member.index()}, "launch", from_ns(entry.started_ns),
              made ? from_ns(entry.ended_ns) : end, {{"step", step.number}});
}

void Recorder::on_profile(std::uint32_t die, Time start, std::span<const double> seconds) {
  if (trace_ == nullptr || !trace_->operations()) return;
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    const Time end = start + protocol::from_seconds(seconds[i]);
    trace_->add({Lane::Kind::kDie, group_[die].index()}, deployment_.stage(die).labels.at(i),
                std::exchange(start, end), end);
  }
}

void Recorder::on_result(std::uint32_t number, Time submitted) {
  if (trace_ == nullptr) return;
  // Steps in flight overlap, and events on one lane may not, so these mark only the ends.
  const Time now = protocol::Clock::now();
  const std::int64_t latency_us = (now - submitted).count() / 1000;
  trace_->add({}, "result", now, now, {{"step", number}, {"latency_us", latency_us}});
  group_.rig().trace_slot();
}

void Recorder::on_drafts(std::uint64_t drafted, std::uint64_t accepted) {
  if (trace_ == nullptr) return;
  const Time now = protocol::Clock::now();
  trace_->add({}, "drafts", now, now, {{"drafted", drafted}, {"accepted", accepted}});
}

DieCounters Recorder::counters(std::uint32_t die) const {
  const rig::Member& member = group_[die];
  const Tally& tally = tallies_[die];
  const protocol::Bulletin::Die& posted = group_.rig().bulletin().dies[member.index()];
  const std::uint32_t degrees = member.queue().temperature_c;
  return {.die = member.index(),
          .pid = posted.pid,
          .detached_pid = member.queue().detached_pid,
          .allocated_bytes = deployment_.allocated_bytes(die),
          .launches = tally.launches,
          .link_bytes = tally.link_bytes,
          .extra_link_bytes = tally.extra_link_bytes,
          .swaps = posted.swaps,
          .worker_allocations = member.queue().allocations,
          .busy_seconds = protocol::seconds(protocol::Duration(tally.busy_ns)),
          .temperature_c = degrees == 0 ? std::nullopt : std::optional(degrees),
          .xid = member.queue().xid};
}

}  // namespace diemux::pipeline
