#include "daemon/forecast/modelled_pipeline.h"

#include <algorithm>
#include <utility>

#include "daemon/protocol/slot_policy.h"
#include "kernels/ops/k80_times.h"

namespace diemux::forecast {

ModelledPipeline::ModelledPipeline(std::vector<kernels::Program> programs,
                                   const kernels::RingShape& shape, const ModelledSlot& slot,
                                   double acceptance)
    : shape_(shape),
      slot_(slot),
      drafter_(programs.back().has_drafter() ? drafter_of(programs.back()) : kernels::Program{}),
      is_right_(acceptance),
      flow_(shape.stage_count),
      steps_(shape.depth),
      predictions_(shape.capacity.step_outputs + kernels::kMaxDrafts) {
  for (kernels::Program& program : programs) dies_.push_back({.program = std::move(program)});
}

std::uint32_t ModelledPipeline::submit(kernels::RowKind kind,
                                       std::span<const kernels::SpanInput> spans,
                                       std::span<const kernels::StateCommand> /*commands*/) {
  const std::uint32_t number = flow_.submit();
  step_of(number).kind = kind;
  step_of(number).drafting = kernels::drafting_of(spans);
  step_of(number).spans.clear();
  for (const kernels::SpanInput& span : spans) {
    step_of(number).spans.push_back({.row_count = static_cast<std::uint32_t>(span.tokens.size()),
                                     .position = span.position,
                                     .output_count = span.output_count,
                                     .replayed = span.replayed});
  }
  return number;
}

std::optional<pipeline::StepResult> ModelledPipeline::wait(Time /*deadline*/) {
  if (flow_.in_flight() == 0) return std::nullopt;
  while (!flow_.has_result()) {
    grant_slot();
    advance();
  }
  const std::uint32_t number = flow_.take();
  std::size_t outputs = 0;
  for (const kernels::Span& span : step_of(number).spans) outputs += span.output_count;
  const std::size_t count =
      outputs + step_of(number).drafting.passes * step_of(number).spans.size();
  for (std::size_t i = 0; i < count; ++i) {
    predictions_[i].chosen.token = i < outputs || is_right_(random_) ? 0 : 1;
  }
  return pipeline::StepResult{.number = number,
                              .predictions = std::span(predictions_).first(count)};
}

Duration ModelledPipeline::busy_time() const {
  Duration sum{};
  for (const Die& die : dies_) {
    sum += die.work - (die.finishes.empty() ? Duration() : die.finishes.back() - now_);
  }
  return sum;
}

void ModelledPipeline::grant_slot() {
  std::vector<protocol::SlotDemand> demands;
  for (std::uint32_t stage = 0; stage < dies_.size(); ++stage) {
    if (flow_.ready(stage) == 0) continue;
    std::optional<Time>& since = dies_[stage].wanted_since;
    if (!since) since = now_;
    demands.push_back({stage, flow_.urgency(stage), *since});
  }
  if (slot_free_ > now_ || demands.empty()) return;
  const std::optional<std::uint32_t> next = protocol::next_holder(demands, holder_, now_);
  slot_free_ = now_ + slot_.visit + (next == holder_ ? Duration() : slot_.swap);
  holder_ = next;
  is_launching_ = true;
}

void ModelledPipeline::launch_ready_steps(std::uint32_t stage) {
  Die& die = dies_[stage];
  die.wanted_since.reset();
  while (flow_.ready(stage) > 0) {
    const auto& [kind, spans, drafting] = step_of(flow_.queue(stage));
    double seconds = kernels::k80::step_seconds(die.program, kind, spans);
    if (drafting.follows != 0 && die.program.has_drafter()) {
      seconds += kernels::k80::drafting_seconds(drafter_, kind, spans, drafting.passes);
    }
    const Duration time = protocol::from_seconds(seconds);
    die.finishes.push_back((die.finishes.empty() ? now_ : die.finishes.back()) + time);
    die.work += time;
  }
  if (!slot_.overlap) slot_free_ = die.finishes.back();
}

// To the next moment at which anything happens.
void ModelledPipeline::advance() {
  Time next = is_launching_ || slot_free_ > now_ ? slot_free_ : protocol::kNever;
  for (const Die& die : dies_) {
    if (!die.finishes.empty()) next = std::min(next, die.finishes.front());
  }
  now_ = next;
  if (is_launching_ && slot_free_ == now_) {
    is_launching_ = false;
    launch_ready_steps(*holder_);
  }
  for (std::uint32_t stage = 0; stage < dies_.size(); ++stage) {
    std::deque<Time>& finishes = dies_[stage].finishes;
    for (; !finishes.empty() && finishes.front() <= now_; finishes.pop_front()) flow_.finish(stage);
  }
}

}  // namespace diemux::forecast
