#pragma once

// Where each step in flight has got to. Pure: real and modelled pipelines run the same code.

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/ops/step.h"

namespace diemux::pipeline {

// Steps keep their order, so a die's progress is two step numbers.
class Flow {
 public:
  // The first step has the number after `last_step`. Each stage is `ranks` dies, which are given
  // their steps one by one.
  explicit Flow(std::uint32_t die_count, std::uint32_t last_step = 0, std::uint32_t ranks = 1)
      : die_count_(die_count), ranks_(ranks), submitted_(last_step), taken_(last_step) {
    queued_.fill(last_step);
    finished_.fill(last_step);
  }

  std::uint32_t submit() { return ++submitted_; }
  // Hands the die its next step, and returns that step's number.
  std::uint32_t queue(std::uint32_t die) { return ++queued_[die]; }
  std::uint32_t finish(std::uint32_t die) { return ++finished_[die]; }
  // The die will not run the steps that it has not finished, unless it is handed them again.
  void take_back(std::uint32_t die) { queued_[die] = finished_[die]; }
  std::uint32_t take() { return ++taken_; }

  std::uint32_t die_count() const { return die_count_; }
  std::uint32_t submitted() const { return submitted_; }
  std::uint32_t queued(std::uint32_t die) const { return queued_[die]; }
  std::uint32_t finished(std::uint32_t die) const { return finished_[die]; }
  std::uint32_t in_flight() const { return submitted_ - taken_; }
  bool has_result() const {
    return std::count(finished_.begin(), finished_.begin() + die_count_, taken_) == 0;
  }

  // Steps that the die has not been handed,
  std::uint32_t pending(std::uint32_t die) const { return submitted_ - queued_[die]; }
  // and those of them that have left the stage before.
  std::uint32_t ready(std::uint32_t die) const {
    return arrived(die) - std::min(arrived(die), running(die));
  }
  // Steps handed to the die that it has not finished.
  std::uint32_t running(std::uint32_t die) const { return queued_[die] - finished_[die]; }

  // A die on standby is handed steps before they get to it.
  bool is_at_work(std::uint32_t die) const { return running(die) > 0 && arrived(die) > 0; }

  // How much a visit would unblock; ask before queue(). A die that is still computing loses
  // nothing by waiting. One that stands idle counts, with every starved die that it feeds.
  std::uint32_t urgency(std::uint32_t die) const {
    if (running(die) > 0) return 1;
    std::uint32_t end = die + 1;
    while (end < die_count_ && running(end) == 0 && ready(end) == 0) ++end;
    return 1 + end - die;
  }

 private:
  std::uint32_t arrived(std::uint32_t die) const {
    return (die < ranks_ ? submitted_ : finished_[die - die % ranks_ - 1]) - finished_[die];
  }

  std::uint32_t die_count_;
  std::uint32_t ranks_;
  std::uint32_t submitted_;
  std::uint32_t taken_;
  std::array<std::uint32_t, kernels::kMaxStages> queued_{};
  std::array<std::uint32_t, kernels::kMaxStages> finished_{};
};

}  // namespace diemux::pipeline
