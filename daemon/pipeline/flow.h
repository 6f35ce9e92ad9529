#pragma once

// Where each step in flight has got to. Pure: real and modelled pipelines run the same code.

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/ops/step.h"

namespace diemux::pipeline {

// Steps keep their order, so a stage's progress is two step numbers.
class Flow {
 public:
  // The first step has the number after `last_step`.
  explicit Flow(std::uint32_t stage_count, std::uint32_t last_step = 0)
      : stage_count_(stage_count), submitted_(last_step), taken_(last_step) {
    queued_.fill(last_step);
    finished_.fill(last_step);
  }

  std::uint32_t submit() { return ++submitted_; }
  // Hands the stage its next step, and returns that step's number.
  std::uint32_t queue(std::uint32_t stage) { return ++queued_[stage]; }
  std::uint32_t finish(std::uint32_t stage) { return ++finished_[stage]; }
  // The stage will not run the steps that it has not finished, unless it is handed them again.
  void take_back(std::uint32_t stage) { queued_[stage] = finished_[stage]; }
  std::uint32_t take() { return ++taken_; }

  std::uint32_t stage_count() const { return stage_count_; }
  std::uint32_t submitted() const { return submitted_; }
  std::uint32_t queued(std::uint32_t stage) const { return queued_[stage]; }
  std::uint32_t finished(std::uint32_t stage) const { return finished_[stage]; }
  std::uint32_t in_flight() const { return submitted_ - taken_; }
  bool has_result() const { return finished_[stage_count_ - 1] != taken_; }

  // Steps that the stage has not been handed,
  std::uint32_t pending(std::uint32_t stage) const { return submitted_ - queued_[stage]; }
  // and those of them that have left the stage before.
  std::uint32_t ready(std::uint32_t stage) const {
    return arrived(stage) - std::min(arrived(stage), running(stage));
  }
  // Steps handed to the stage that it has not finished.
  std::uint32_t running(std::uint32_t stage) const { return queued_[stage] - finished_[stage]; }

  // A stage on standby is handed steps before they get to it.
  bool is_at_work(std::uint32_t stage) const { return running(stage) > 0 && arrived(stage) > 0; }

  // How much a visit would unblock; ask before queue(). A die that is still computing loses
  // nothing by waiting. One that stands idle counts, with every starved die that it feeds.
  std::uint32_t urgency(std::uint32_t stage) const {
    if (running(stage) > 0) return 1;
    std::uint32_t end = stage + 1;
    while (end < stage_count_ && running(end) == 0 && ready(end) == 0) ++end;
    return 1 + end - stage;
  }

 private:
  std::uint32_t arrived(std::uint32_t stage) const {
    return (stage == 0 ? submitted_ : finished_[stage - 1]) - finished_[stage];
  }

  std::uint32_t stage_count_;
  std::uint32_t submitted_;
  std::uint32_t taken_;
  std::array<std::uint32_t, kernels::kMaxStages> queued_{};
  std::array<std::uint32_t, kernels::kMaxStages> finished_{};
};

}  // namespace diemux::pipeline
