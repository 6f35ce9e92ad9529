#pragma once

// What one die's next steps will probably be, and so how many to launch beforehand. Pure.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/ops/step.h"

namespace diemux::pipeline {

class StandbyPolicy {
 public:
  static constexpr std::uint32_t kMostSteps = 32;

  // Of every step that the die is given.
  void note(const kernels::StepForm& form) {
    if (++steps_since_lapse_ % kStepsToForgive == 0) most_ = std::min(2 * most_, kMostSteps);
    streak_ = is_usual(form) ? std::min(streak_ + 1, 2 * kMostSteps) : 1;
    usual_ = widened(form);
  }
  // A die has waited in vain. One cause is a driver whose launches block behind a long queue.
  void note_lapse() {
    most_ = std::max(most_ / 2, 1U);
    steps_since_lapse_ = 0;
  }

  const kernels::StepForm& usual_form() const { return usual_; }
  bool is_usual(const kernels::StepForm& form) const {
    return form.kind == kernels::RowKind::kDecode && form.row_count > 0 && widened(form) == usual_;
  }
  // How many to add to those that are `waiting`. A step that is dismissed costs a few hundredths of
  // a real one, which must stay small beside the streak that it ends.
  std::uint32_t steps_to_add(std::uint32_t waiting) const {
    const std::uint32_t wanted = std::min(streak_ / 2, most_);
    return wanted >= kFewestSteps && waiting <= wanted / 4 ? wanted - waiting : 0;
  }

 private:
  static constexpr std::uint32_t kFewestSteps = 4;
  static constexpr std::uint32_t kStepsToForgive = 4096;

  // To the largest step that takes the same kernels.
  static kernels::StepForm widened(kernels::StepForm form) {
    form.number = 0;
    form.row_count = std::bit_ceil(form.row_count);
    form.span_count = form.draft_passes > 0 ? std::bit_ceil(form.span_count) : form.row_count;
    return form;
  }

  kernels::StepForm usual_;
  std::uint32_t streak_ = 0;
  std::uint32_t most_ = kMostSteps;
  std::uint32_t steps_since_lapse_ = 0;
};

}  // namespace diemux::pipeline
