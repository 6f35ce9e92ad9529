#include "daemon/pipeline/die_pipeline.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <bitset>
#include <stdexcept>

namespace diemux::pipeline {

using kernels::StepControl;
using kernels::StepStatus;

DiePipeline::DiePipeline(const Deployment& deployment)
    : standby(deployment.group().rig().info().standby),
      deployment_(deployment),
      steps_(shape_.depth),
      watches_(shape_.stage_count) {
  const rig::Trace* trace = group_.rig().trace();
  profiling = trace != nullptr && trace->operations();
}

std::uint32_t DiePipeline::submit(kernels::RowKind kind, std::span<const kernels::SpanInput> spans,
                                  std::span<const kernels::StateCommand> commands) {
  group_.throw_if_failed();
  if (in_flight() == shape_.depth) throw std::logic_error("more steps than the pipeline is deep");
  writer_.write(flow_.submitted() + 1, kind, spans, commands);
  const std::uint32_t number = flow_.submit();
  const Time time = now();
  step(number) = {.submitted = time, .arrived = time};
  advance();
  return number;
}

std::optional<StepResult> DiePipeline::wait(Time deadline) {
  group_.throw_if_failed();
  if (in_flight() == 0) dispatcher_.stand_down();
  while (true) {
    advance();
    if (flow_.has_result()) return take_result();
    const Time time = now();
    Time next_look =
        in_flight() > 0 ? deadline : std::min(deadline, thermostat_.look_at_idle_dies(time));
    for (std::uint32_t stage = 0; stage < shape_.stage_count; ++stage) {
      if (flow_.is_at_work(stage)) {
        next_look = std::min(next_look, watch_over(stage, time));
      } else if (flow_.ready(stage) > 0) {
        next_look = std::min(next_look, watches_[stage].rested);
      }
    }
    if (group_.sleep_until(next_look, true) || time >= deadline) return std::nullopt;
  }
}

rig::Group& DiePipeline::group() {
  if (in_flight() == 0) dispatcher_.stand_down();
  return group_;
}

void DiePipeline::advance() {
  // Before the marks, since a die writes this after them.
  std::bitset<kernels::kMaxStages> has_lapsed;
  for (std::uint32_t stage = 0; stage < shape_.stage_count; ++stage) {
    const std::uint32_t order = dispatcher_.order_of(stage);
    has_lapsed[stage] = order != 0 && board_.ended_order(stage) == order;
  }
  const Time time = now();
  for (std::uint32_t stage = 0; stage < shape_.stage_count; ++stage) collect(stage, time);
  for (std::uint32_t stage = 0; stage < shape_.stage_count; ++stage) {
    if (has_lapsed[stage]) {
      spdlog::warn("{}it waited {} s for a step in vain, and will be given fewer beforehand",
                   group_[stage].label(), kStandbyPatienceMs / 1000);
      watches_[stage].launched = false;
      dispatcher_.note_lapse(stage);
    }
    serve(stage, time);
  }
}

void DiePipeline::serve(std::uint32_t stage, Time time) {
  thermostat_.heed(stage);
  Dispatcher::Limits limits{.standby = standby && group_.overlap};
  bool rests = false;
  if (thermostat_.is_slowed(stage)) {
    rests = flow_.running(stage) > 0 || time < watches_[stage].rested;
    limits = {.steps = rests ? 0U : 1U};
  }
  dispatcher_.serve(stage, profiling ? Dispatcher::Limits{.steps = 0} : limits);
  if (profiling && !rests) run_profiled(stage);
}

void DiePipeline::post_step(std::uint32_t stage, std::uint32_t number) {
  if (flow_.running(stage) == 1) watches_[stage].since = watches_[stage].last_miss = now();
  step(number).calls[stage] = group_[stage].post_work(worker::call::RunStep{form_of(number)});
}

void DiePipeline::post_standby(std::uint32_t stage, const kernels::StepForm& form,
                               const kernels::StandbyOrder& order) {
  watches_[stage].standby_call = group_[stage].post_work(worker::call::StandBy{form, order});
}

void DiePipeline::visit(std::uint32_t stage, std::uint32_t urgency) {
  rig::Member& member = group_[stage];
  // The visit may have to wait for all of the stage's unfinished steps, and for one on standby.
  const Duration timeout = group_.rig().info().die_timeout;
  member.patience = timeout;
  if (dispatcher_.order_of(stage) != 0) {
    member.patience += std::chrono::milliseconds(kStandbyPatienceMs);
  }
  for (std::uint32_t i = 1; i <= flow_.running(stage); ++i) {
    const kernels::RowKind kind = reader_.control(flow_.finished(stage) + i).kind;
    member.patience += deployment_.patience(stage, kind) - timeout;
  }
  member.visit(urgency);
}

void DiePipeline::run_profiled(std::uint32_t stage) {
  rig::Member& member = group_[stage];
  Watch& watch = watches_[stage];
  while (flow_.ready(stage) > 0) {
    const std::uint32_t number = flow_.queue(stage);
    const StepControl& block = reader_.control(number);
    watch.since = now();
    member.patience = 2 * deployment_.patience(stage, block.kind);
    watch.profile = member.profile_step(form_of(number));
    step(number).calls[stage] = member.queue().sent;
    note_launch(stage);
    recorder_.on_profile(stage, watch.since, watch.profile);
    watch.last_miss = now();
    collect(stage, watch.last_miss);
  }
}

void DiePipeline::note_launch(std::uint32_t stage) {
  Watch& watch = watches_[stage];
  if (watch.launched) return;
  const Passage& passage = step(flow_.finished(stage) + 1);
  const std::optional<std::uint32_t> call = passage.calls[stage];
  const std::int64_t ns = call ? group_[stage].queue().entry(*call).started_ns.load()
                               : protocol::to_ns(passage.arrived);
  watch.launched = ns != 0;
  if (watch.launched) watch.since = std::max(watch.since, protocol::from_ns(ns));
}

void DiePipeline::collect(std::uint32_t stage, Time time) {
  Watch& watch = watches_[stage];
  while (flow_.is_at_work(stage)) {
    const std::uint32_t number = flow_.finished(stage) + 1;
    const bool done = reader_.status(number, stage).has_value();
    note_launch(stage);
    if (!done) {
      watch.last_miss = time;
      return;
    }
    // It ended at some time between the last two looks.
    const Time earliest = std::max(watch.last_miss, watch.since);
    const Time end = earliest + std::max(time - earliest, Duration(0)) / 2;
    const StepControl& block = reader_.control(number);
    if (!profiling) watch.predictor.expected(form_of(number)) = end - watch.since;
    recorder_.on_finish(stage, block, step(number).calls[stage], watch.since, end);
    flow_.finish(stage);
    step(number).arrived = end;
    watch.rested = end + (end - watch.since);
    watch.since = end;
    watch.launched = false;
  }
}

Time DiePipeline::watch_over(std::uint32_t stage, Time time) {
  Watch& watch = watches_[stage];
  const std::uint32_t number = flow_.finished(stage) + 1;
  const StepControl& block = reader_.control(number);
  const Duration expected = watch.predictor.expected(form_of(number));
  rig::Member& member = group_[stage];
  member.patience = deployment_.patience(stage, block.kind);
  member.chase(step(number).calls[stage].value_or(watch.standby_call), watch.since, expected);
  const Duration elapsed = time - watch.since;
  if (watch.launched) return time + FinishPredictor::sleep_after(elapsed, expected);
  return time + std::max(FinishPredictor::sleep_after({}, expected),
                         FinishPredictor::sleep_after(elapsed, {}));
}

StepResult DiePipeline::take_result() {
  const std::uint32_t number = flow_.take();
  recorder_.on_result(number, step(number).submitted);
  const auto failed = [&](std::uint32_t stage, const char* what) {
    failure_ = fmt::format(
        "{}step {}: {} stale or damaged. If this recurs, run `diemux swap-test` and check the "
        "card's riser",
        group_[stage].label(), number, what);
    spdlog::error("{}", failure_);
    return StepResult{number, failure_};
  };
  for (std::uint32_t stage = 0; stage < shape_.stage_count; ++stage) {
    const std::optional<StepStatus> status = reader_.status(number, stage);
    if (status == StepStatus::kBadControl) return failed(stage, "its control block was");
    if (status != StepStatus::kOk) return failed(stage, "the hand-off from the die before was");
  }
  const auto predictions = reader_.predictions(number);
  if (!predictions) return failed(shape_.stage_count - 1, "its predictions were");
  return {number, {}, *predictions};
}

std::vector<DieCounters> DiePipeline::counters() const {
  std::vector<DieCounters> all;
  for (std::uint32_t stage = 0; stage < shape_.stage_count; ++stage) {
    all.emplace_back(recorder_.counters(stage)).slowed = thermostat_.is_slowed(stage);
  }
  return all;
}

}  // namespace diemux::pipeline
