#include "daemon/pipeline/dispatcher.h"

#include <algorithm>

namespace diemux::pipeline {

void Dispatcher::serve(std::uint32_t die, const Limits& limits) {
  const Standby& standby = standbys_[die];
  if (standby.order != 0 && limits.standby) {
    permit_steps(die);
    if (flow_.pending(die) == 0) {
      if (add_waiting_steps(die)) dies_.visit(die, 1);
      return;
    }
  }
  if (standby.order != 0) {
    // If the order lapsed under a permitted step, a later launch would be taken for that step.
    if (flow_.running(die) > 0 && flow_.queued(die) != standby.order) return;
    close(die);
  }
  launch_ready_steps(die, limits);
}

void Dispatcher::note_lapse(std::uint32_t die) {
  flow_.take_back(die);
  standbys_[die].policy.note_lapse();
  close(die);
}

void Dispatcher::stand_down() {
  for (std::uint32_t die = 0; die < standbys_.size(); ++die) {
    if (standbys_[die].order != 0) close(die);
  }
}

void Dispatcher::launch_ready_steps(std::uint32_t die, const Limits& limits) {
  const std::uint32_t count = std::min(flow_.ready(die), limits.steps);
  if (count == 0) return;
  Standby& standby = standbys_[die];
  const std::uint32_t urgency = flow_.urgency(die);
  for (std::uint32_t i = 0; i < count; ++i) {
    const std::uint32_t number = flow_.queue(die);
    standby.policy.note(dies_.form_of(number));
    dies_.post_step(die, number);
  }
  if (limits.standby && flow_.queued(die) != 0 && standby.policy.steps_to_add(0) > 0 &&
      (flow_.pending(die) == 0 || is_next_usual(die))) {
    standby.order = flow_.queued(die);
    dies_.set_permit(die, {standby.order, standby.order});
    add_waiting_steps(die);
    permit_steps(die);
  }
  dies_.visit(die, urgency);
  const std::uint32_t next = (die + 1) % flow_.die_count();
  if (flow_.in_flight() == 1 && next != die && !is_next_on_standby(next)) {
    dies_.expect_visit(next);
  }
}

void Dispatcher::permit_steps(std::uint32_t die) {
  Standby& standby = standbys_[die];
  for (; standby.waiting > 0 && flow_.pending(die) > 0 && is_next_usual(die); --standby.waiting) {
    const std::uint32_t number = flow_.queue(die);
    standby.policy.note(dies_.form_of(number));
    dies_.set_permit(die, {standby.order, number});
  }
}

bool Dispatcher::add_waiting_steps(std::uint32_t die) {
  Standby& standby = standbys_[die];
  const std::uint32_t count = standby.policy.steps_to_add(standby.waiting);
  if (count == 0) return false;
  dies_.post_standby(die, standby.policy.usual_form(), {standby.order, count, kStandbyPatienceMs});
  standby.waiting += count;
  return true;
}

bool Dispatcher::is_next_usual(std::uint32_t die) const {
  return standbys_[die].policy.is_usual(dies_.form_of(flow_.queued(die) + 1));
}

bool Dispatcher::is_next_on_standby(std::uint32_t die) const {
  return standbys_[die].order != 0 && (flow_.pending(die) == 0 || is_next_usual(die));
}

void Dispatcher::close(std::uint32_t die) {
  standbys_[die].order = standbys_[die].waiting = 0;
  dies_.set_permit(die, {});
}

}  // namespace diemux::pipeline
