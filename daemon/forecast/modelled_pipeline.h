#pragma once

// Modelled K80 dies behind one slot, in virtual time. It orders visits with the code that the real
// pipeline and the owner use, and computes nothing: the model always draws token 0.

#include <deque>
#include <optional>
#include <random>
#include <vector>

#include "daemon/pipeline/flow.h"
#include "daemon/pipeline/pipeline.h"
#include "kernels/ops/program.h"

namespace diemux::forecast {

using protocol::Duration;
using protocol::Time;

struct ModelledSlot {
  Duration swap{};   // 0 where every die is mapped.
  Duration visit{};  // The host's time to notice a ready step and launch it.
  bool overlap = true;
};

class ModelledPipeline : public pipeline::Pipeline {
 public:
  // A drafter on the last die is right with the chance `acceptance`.
  ModelledPipeline(std::vector<kernels::Program> programs, const kernels::RingShape& shape,
                   const ModelledSlot& slot, double acceptance);

  const kernels::RingShape& shape() const override { return shape_; }
  Time now() const override { return now_; }
  std::uint32_t in_flight() const override { return flow_.in_flight(); }
  std::uint32_t submit(kernels::RowKind kind, std::span<const kernels::SpanInput> spans,
                       std::span<const kernels::StateCommand> commands) override;
  // Ignores the deadline, and returns nothing only if no step is in flight.
  std::optional<pipeline::StepResult> wait(Time deadline) override;
  void wake() override {}
  std::span<const float> logits(std::uint32_t, std::uint32_t) const override { return {}; }

  // Of all dies together, up to now.
  Duration busy_time() const;

  const kernels::Program& program(std::uint32_t stage) const { return dies_[stage].program; }

 private:
  struct Die {
    kernels::Program program;
    std::optional<Time> wanted_since;
    std::deque<Time> finishes;  // Of the steps that it has been handed.
    Duration work{};            // All that it has been handed.
  };

  struct ModelledStep {
    kernels::RowKind kind = kernels::RowKind::kPrefill;
    std::vector<kernels::Span> spans;
    kernels::Drafting drafting{};
  };

  ModelledStep& step_of(std::uint32_t number) { return steps_[number % steps_.size()]; }
  void grant_slot();
  void launch_ready_steps(std::uint32_t stage);
  void advance();

  kernels::RingShape shape_;
  ModelledSlot slot_;
  std::vector<Die> dies_;
  kernels::Program drafter_;
  std::bernoulli_distribution is_right_;
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): forecasts must be repeatable.
  pipeline::Flow flow_;
  std::vector<ModelledStep> steps_;
  std::vector<kernels::Prediction> predictions_;
  Time now_;
  std::optional<std::uint32_t> holder_;
  bool is_launching_ = false;  // The holder's visit launches its steps at slot_free_.
  Time slot_free_;
};

}  // namespace diemux::forecast
