#include "daemon/pipeline/dispatcher.h"

#include <algorithm>

namespace diemux::pipeline {

void Dispatcher::serve(std::uint32_t stage, const Limits& limits) {
  const Standby& standby = standbys_[stage];
  if (standby.order != 0 && limits.standby) {
    permit_steps(stage);
    if (flow_.pending(stage) == 0) {
      if (add_waiting_steps(stage)) dies_.visit(stage, 1);
      return;
    }
  }
  if (standby.order != 0) {
    // If the order lapsed under a permitted step, a later launch would be taken for that step.
    if (flow_.running(stage) > 0 && flow_.queued(stage) != standby.order) return;
    close(stage);
  }
  launch_ready_steps(stage, limits);
}

void Dispatcher::note_lapse(std::uint32_t stage) {
  flow_.take_back(stage);
  standbys_[stage].policy.note_lapse();
  close(stage);
}

void Dispatcher::stand_down() {
  for (std::uint32_t stage = 0; stage < standbys_.size(); ++stage) {
    if (standbys_[stage].order != 0) close(stage);
  }
}

void Dispatcher::launch_ready_steps(std::uint32_t stage, const Limits& limits) {
  const std::uint32_t count = std::min(flow_.ready(stage), limits.steps);
  if (count == 0) return;
  Standby& standby = standbys_[stage];
  const std::uint32_t urgency = flow_.urgency(stage);
  for (std::uint32_t i = 0; i < count; ++i) {
    const std::uint32_t number = flow_.queue(stage);
    standby.policy.note(dies_.form_of(number));
    dies_.post_step(stage, number);
  }
  if (limits.standby && flow_.queued(stage) != 0 && standby.policy.steps_to_add(0) > 0 &&
      (flow_.pending(stage) == 0 || is_next_usual(stage))) {
    standby.order = flow_.queued(stage);
    dies_.set_permit(stage, {standby.order, standby.order});
    add_waiting_steps(stage);
    permit_steps(stage);
  }
  dies_.visit(stage, urgency);
  const std::uint32_t next = (stage + 1) % flow_.stage_count();
  if (flow_.in_flight() == 1 && next != stage && !is_next_on_standby(next)) {
    dies_.expect_visit(next);
  }
}

void Dispatcher::permit_steps(std::uint32_t stage) {
  Standby& standby = standbys_[stage];
  for (; standby.waiting > 0 && flow_.pending(stage) > 0 && is_next_usual(stage);
       --standby.waiting) {
    const std::uint32_t number = flow_.queue(stage);
    standby.policy.note(dies_.form_of(number));
    dies_.set_permit(stage, {standby.order, number});
  }
}

bool Dispatcher::add_waiting_steps(std::uint32_t stage) {
  Standby& standby = standbys_[stage];
  const std::uint32_t count = standby.policy.steps_to_add(standby.waiting);
  if (count == 0) return false;
  dies_.post_standby(stage, standby.policy.usual_form(),
                     {standby.order, count, kStandbyPatienceMs});
  standby.waiting += count;
  return true;
}

bool Dispatcher::is_next_usual(std::uint32_t stage) const {
  return standbys_[stage].policy.is_usual(dies_.form_of(flow_.queued(stage) + 1));
}

bool Dispatcher::is_next_on_standby(std::uint32_t stage) const {
  return standbys_[stage].order != 0 && (flow_.pending(stage) == 0 || is_next_usual(stage));
}

void Dispatcher::close(std::uint32_t stage) {
  standbys_[stage].order = standbys_[stage].waiting = 0;
  dies_.set_permit(stage, {});
}

}  // namespace diemux::pipeline
