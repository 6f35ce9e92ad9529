#include "kernels/cpu/operations.h"
#include "kernels/cpu/sample.h"

namespace diemux::kernels::cpu {
namespace {

struct PredictScratch {
  PredictScratch(const Predict& op, const Program& program, Scratch& scratch) {
    const Tensor& head = program.tensors[op.weight];
    inputs = scratch.take(program.capacity.step_outputs, head.columns);
    logits = scratch.take(program.capacity.step_outputs, head.rows);
    sampling = scratch.take(2, head.rows);
  }

  float* inputs;
  float* logits;
  float* sampling;
};

// Calls visit(span index, row of the span, output index).
template <typename Visit>
void for_each_output(const StepContext& step, Visit visit) {
  std::size_t output = 0;
  for (std::size_t index = 0; index < step.spans().size(); ++index) {
    const Span& span = step.spans()[index];
    for (std::uint32_t row = span.row_count - span.output_count; row < span.row_count; ++row) {
      visit(index, row, output++);
    }
  }
}

}  // namespace

Needs needs(const Predict& op, const Program& program) {
  Scratch scratch;
  PredictScratch(op, program, scratch);
  return {.scratch_bytes = scratch.used()};
}

void run(const Predict& op, const StepContext& step) {
  Scratch memory = step.scratch();
  const PredictScratch scratch(op, step.program, memory);
  const Matrix head = step.matrix(op.weight);
  for_each_output(step, [&](std::size_t index, std::uint32_t row, std::size_t output) {
    normalise(step.buffer(kResidual, step.spans()[index].first_row + row), step.vector(op.norm),
              op.epsilon, head.columns, scratch.inputs + output * head.columns);
  });
  const Product product{head, scratch.inputs, step.control.output_count, scratch.logits, head.rows};
  step.multiply({&product, 1});

  const RingLayout& ring = step.ring;
  const Drafting& drafting = step.control.drafting;
  const std::size_t first = drafting.first_prediction;
  auto* predictions = reinterpret_cast<Prediction*>(step.mailbox + ring.predictions) + first;
  auto* wanted_logits = reinterpret_cast<float*>(step.mailbox + ring.logits);
  const auto* adjustments = reinterpret_cast<const Adjustment*>(step.mailbox + ring.adjustments);
  const auto* masks = reinterpret_cast<const std::uint32_t*>(step.mailbox + ring.masks);
  for_each_output(step, [&](std::size_t index, std::uint32_t row, std::size_t output) {
    const Span& span = step.spans()[index];
    const float* logits = scratch.logits + output * head.rows;
    if (span.sampling.wants_logits != 0) {
      std::copy_n(logits, head.rows, wanted_logits + (first + output) * head.rows);
    }
    const std::size_t filter = filter_index(step.control, index, span.first_row + row);
    const FilterSizes& sizes = step.control.filters[filter];
    predictions[output] =
        sample({.logits = {logits, head.rows},
                .sampling = span.sampling,
                .position = span.position + row + drafting.draw_shift,
                .adjustments = {adjustments + filter * kMaxAdjustments, sizes.adjustment_count},
                .mask = sizes.has_mask != 0 ? masks + filter * ring.mask_words : nullptr},
               scratch.sampling);
  });
}

}  // namespace diemux::kernels::cpu
