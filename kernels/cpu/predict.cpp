#include <limits>

#include "kernels/cpu/operations.h"
#include "kernels/cpu/sample.h"
#include "kernels/ops/transfers.h"

namespace diemux::kernels::cpu {
namespace {

struct PredictScratch {
  PredictScratch(const Predict& op, const Program& program, Scratch& scratch) {
    const Tensor& head = program.tensors[op.weight];
    const std::uint32_t outputs = program.capacity.step_outputs;
    const std::uint32_t vocabulary = vocabulary_of(program, op);
    inputs = scratch.take(outputs, head.columns);
    own_logits = logits = scratch.take(outputs, head.rows);
    sampling = scratch.take(2, vocabulary);
    if (program.rank.count == 1) return;
    floors = scratch.take(outputs);
    logits = scratch.take(program.rank.is_last() ? outputs : 0, vocabulary);
  }

  float* inputs;
  float* own_logits;
  float* logits;
  float* sampling;
  float* floors = nullptr;
};

struct Output {
  std::size_t index;
  const Span& span;
  std::uint32_t row;  // Of the step.
  std::size_t filter;
};

template <typename Visit>
void for_each_output(const StepContext& step, Visit visit) {
  std::size_t output = 0;
  for (std::uint32_t index = 0; index < step.spans().size(); ++index) {
    const Span& span = step.spans()[index];
    const std::uint32_t end = span.first_row + span.row_count;
    for (std::uint32_t row = end - span.output_count; row < end; ++row) {
      visit(Output{output++, span, row, filter_index(step.control, index, row)});
    }
  }
}

// No logit below this can change the draw, whatever the other ranks have.
float floor_of(std::span<const float> logits, const Sampling& sampling, const FilterSizes& filter,
               float* scratch) {
  const auto is_finite = [](float logit) { return std::isfinite(logit); };
  if (needs_every_logit(sampling, filter) || !std::ranges::all_of(logits, is_finite)) {
    return -std::numeric_limits<float>::infinity();
  }
  const float drawable = lowest_drawable(sampling, std::ranges::max(logits));
  const std::uint32_t count = deciding_logits(sampling);
  if (count == 0 || count > logits.size()) return drawable;
  float* end = std::ranges::copy(logits, scratch).out;
  std::nth_element(scratch, end - count, end);
  return std::max(drawable, *(end - count));
}

void collect_logits(const Predict& op, const StepContext& step, const PredictScratch& scratch) {
  const std::size_t own = step.program.tensors[op.weight].rows;
  for_each_output(step, [&](const Output& output) {
    scratch.floors[output.index] =
        floor_of({scratch.own_logits + output.index * own, own}, output.span.sampling,
                 step.control.filters[output.filter], scratch.sampling);
  });
  Transfer transfer = transfer_of(TransferKind::kCollect, step.program.rank, op.shares,
                                  scratch.own_logits, scratch.logits);
  transfer.floors = scratch.floors;
  step.exchange.run(transfer, step.control.output_count);
}

void draw(const StepContext& step, const PredictScratch& scratch) {
  const RingLayout& ring = step.ring;
  const Drafting& drafting = step.control.drafting;
  auto* wanted_logits = reinterpret_cast<float*>(step.mailbox + ring.logits);
  const auto* adjustments = reinterpret_cast<const Adjustment*>(step.mailbox + ring.adjustments);
  const auto* masks = reinterpret_cast<const std::uint32_t*>(step.mailbox + ring.masks);
  for_each_output(step, [&](const Output& output) {
    const Span& span = output.span;
    const std::size_t place = drafting.first_prediction + output.index;
    const std::span logits(scratch.logits + output.index * ring.vocabulary, ring.vocabulary);
    if (span.sampling.wants_logits != 0) {
      std::ranges::copy(logits, wanted_logits + place * ring.vocabulary);
    }
    const FilterSizes& sizes = step.control.filters[output.filter];
    step.predictions()[place] = sample(
        {.logits = logits,
         .sampling = span.sampling,
         .position = span.position + (output.row - span.first_row) + drafting.draw_shift,
         .adjustments = {adjustments + output.filter * kMaxAdjustments, sizes.adjustment_count},
         .mask = sizes.has_mask != 0 ? masks + output.filter * ring.mask_words : nullptr},
        scratch.sampling);
  });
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
  for_each_output(step, [&](const Output& output) {
    normalise(step.buffer(kResidual, output.row), step.vector(op.norm), op.epsilon, head.columns,
              scratch.inputs + output.index * head.columns);
  });
  const Product product{head, scratch.inputs, step.control.output_count, scratch.own_logits,
                        head.rows};
  step.multiply({&product, 1});
  if (op.cap > 0) {
    for (float& logit : std::span(scratch.own_logits, step.control.output_count * head.rows)) {
      // An infinity must stay one, to be reported.
      if (std::isfinite(logit)) logit = op.cap * std::tanh(logit / op.cap);
    }
  }

  const Rank& rank = step.program.rank;
  if (rank.count > 1) collect_logits(op, step, scratch);
  if (rank.is_last() && step.exchange.status() == StepStatus::kOk) draw(step, scratch);
  if (op.tells_all_ranks == 0) return;
  step.exchange.run(transfer_of_predictions(rank, step.predictions()),
                    step.control.drafting.first_prediction + step.control.output_count);
}

}  // namespace diemux::kernels::cpu
