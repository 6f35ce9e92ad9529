#include "daemon/forecast/modelled_pipeline.h"

#include <algorithm>
#include <utility>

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
  steps_[number % steps_.size()] = kernels::outline_of(kind, spans);
  return number;
}

std::optional<pipeline::StepResult> ModelledPipeline::wait(Time /*deadline*/) {
  if (flow_.in_flight() == 0) return std::nullopt;
  while (!flow_.has_result()) {
    for (std::uint32_t stage = 0; stage < dies_.size(); ++stage) {
      dispatcher_.serve(stage, {.standby = slot_.overlap && slot_.standby});
      start_next_launch(stage);
    }
    grant_slot();
    advance();
  }
  const std::uint32_t number = flow_.take();
  const kernels::StepControl& step = step_of(number);
  const std::size_t count = prediction_count(step);
  for (std::size_t i = 0; i < count; ++i) {
    predictions_[i].chosen.token = i < step.output_count || is_right_(random_) ? 0 : 1;
  }
  return pipeline::StepResult{.number = number,
                              .predictions = std::span(predictions_).first(count)};
}

Duration ModelledPipeline::busy_time() const {
  Duration sum{};
  for (const Die& die : dies_) {
    sum += die.work - (die.is_computing ? die.busy_until.value() - now_ : Duration());
  }
  return sum;
}

kernels::StepForm ModelledPipeline::form_of(std::uint32_t number) const {
  return kernels::form_of(step_of(number));
}

void ModelledPipeline::post_step(std::uint32_t stage, std::uint32_t /*number*/) {
  dies_[stage].posted.push_back(0);
}

void ModelledPipeline::post_standby(std::uint32_t stage, const kernels::StepForm& /*form*/,
                                    const kernels::StandbyOrder& order) {
  std::vector<std::uint32_t>& posted = dies_[stage].posted;
  posted.insert(posted.end(), order.steps, order.id);
}

void ModelledPipeline::visit(std::uint32_t stage, std::uint32_t urgency) {
  std::optional<protocol::SlotDemand>& demand = dies_[stage].demand;
  if (!demand) demand = {stage, urgency, now_};
  demand->urgency = std::max(demand->urgency, urgency);
  expected_.reset();
}

void ModelledPipeline::set_permit(std::uint32_t stage, kernels::Permit permit) {
  dies_[stage].permit = permit;
}

void ModelledPipeline::start_next_launch(std::uint32_t stage) {
  Die& die = dies_[stage];
  if (die.busy_until || die.launched.empty()) return;
  const std::uint32_t order = die.launched.front();
  const std::uint32_t number = flow_.finished(stage) + 1;
  const kernels::Wait wait = order == 0
                                 ? kernels::Wait::kRun
                                 : judge_wait(die.permit, order, number, flow_.is_at_work(stage));
  if (wait == kernels::Wait::kGoesOn) return;
  die.launched.pop_front();
  die.is_computing = wait == kernels::Wait::kRun;
  const Duration time =
      protocol::from_seconds(die.is_computing ? seconds_of(die, step_of(number))
                                              : kernels::k80::dismissed_seconds(die.program));
  // Even without a visit, the host takes its time between a result and the next step.
  const Duration delay = die.is_computing && order != 0 && stage == 0 ? slot_.visit : Duration();
  die.busy_until = now_ + delay + time;
  if (die.is_computing) die.work += time;
}

double ModelledPipeline::seconds_of(const Die& die, const kernels::StepControl& step) const {
  const double model_s = kernels::k80::step_seconds(die.program, step.kind, spans_of(step));
  if (step.drafting.follows == 0 || !die.program.has_drafter()) return model_s;
  return model_s +
         kernels::k80::drafting_seconds(drafter_, step.kind, spans_of(step), step.drafting.passes);
}

void ModelledPipeline::grant_slot() {
  if (slot_free_ > now_ || (!slot_.overlap && holder_ && dies_[*holder_].busy_until)) return;
  std::vector<protocol::SlotDemand> demands;
  for (const Die& die : dies_) {
    if (die.demand) demands.push_back(*die.demand);
  }
  const std::optional<std::uint32_t> next = protocol::next_holder(demands, holder_, now_);
  if (!next) {
    if (!expected_ || expected_ == holder_) return;
    holder_ = std::exchange(expected_, std::nullopt);
    slot_free_ = now_ + slot_.swap;
    return;
  }
  slot_free_ = now_ + slot_.visit + (next == holder_ ? Duration() : slot_.swap);
  holder_ = next;
  is_launching_ = true;
}

// To the next moment at which anything happens.
void ModelledPipeline::advance() {
  Time next = is_launching_ || slot_free_ > now_ ? slot_free_ : protocol::kNever;
  for (const Die& die : dies_) next = std::min(next, die.busy_until.value_or(protocol::kNever));
  now_ = next;
  if (is_launching_ && slot_free_ == now_) {
    is_launching_ = false;
    Die& die = dies_[holder_.value()];
    // The die starts on the first launch while the worker makes those that will wait.
    slot_free_ += slot_.visit * std::ranges::count_if(die.posted, std::identity());
    die.launched.insert(die.launched.end(), die.posted.begin(), die.posted.end());
    die.posted.clear();
    die.demand.reset();
  }
  for (std::uint32_t stage = 0; stage < dies_.size(); ++stage) {
    Die& die = dies_[stage];
    if (die.busy_until != now_) continue;
    die.busy_until.reset();
    if (std::exchange(die.is_computing, false)) flow_.finish(stage);
  }
}

}  // namespace diemux::forecast
