#pragma once

// A loaded model as its scheduler sees it: steps go in, and their results come out in order.

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>

#include "daemon/protocol/clock.h"
#include "kernels/ops/ring.h"

namespace diemux::pipeline {

using protocol::Duration;
using protocol::kNever;
using protocol::Time;

// Its views last until the next submit().
struct StepResult {
  std::uint32_t number = 0;
  // Empty, or why the step was damaged on its way. The state of its sequences is then lost, also
  // for their steps still in flight; other sequences and the pipeline go on.
  std::string_view failure;
  // One for each output, in the spans' order. Then the drafter's: for each pass, one for each span.
  std::span<const kernels::Prediction> predictions;
  std::span<const float> rows;  // In their place, if the model returns its rows.
};

// One thread uses a pipeline; only wake() may be called from others. A die that fails, hangs or
// loses its worker makes submit() and wait() throw kernels::DieError from then on.
class Pipeline {
 public:
  virtual ~Pipeline() = default;

  virtual const kernels::RingShape& shape() const = 0;
  virtual Time now() const = 0;

  // Steps submitted and not yet returned by wait(). At most shape().depth.
  virtual std::uint32_t in_flight() const = 0;

  // Starts a step and returns its number. Every stage runs steps in this order, so a step
  // may continue a sequence whose previous step is still in flight. Allocates nothing.
  virtual std::uint32_t submit(kernels::RowKind kind, std::span<const kernels::SpanInput> spans,
                               std::span<const kernels::StateCommand> commands = {}) = 0;

  // Sleeps until the oldest step is done; or returns nothing, at `deadline` or after a wake().
  // Steps pass from die to die only in here, so come back soon. With none in flight it just sleeps.
  virtual std::optional<StepResult> wait(Time deadline = kNever) = 0;

  // For the trace: the totals so far, when they have changed.
  virtual void note_drafts(std::uint64_t /*drafted*/, std::uint64_t /*accepted*/) {}

  // Ends the current wait(), or the next one.
  virtual void wake() = 0;

  // Of a returned step whose span had `wants_logits`. Lasts until the next submit().
  virtual std::span<const float> logits(std::uint32_t number, std::uint32_t output) const = 0;
};

}  // namespace diemux::pipeline
