#include <array>
#include <bitset>
#include <limits>

#include "kernels/cpu/operations.h"

namespace diemux::kernels::cpu {
namespace {

// One of a row's experts. Seats are ordered by expert, so that each expert is decoded once.
struct Choice {
  std::uint32_t expert;
  std::uint32_t seat;
  float weight;
};

struct ExpertsScratch {
  ExpertsScratch(const Experts& op, const Program& program, Scratch& scratch) {
    const std::size_t seats = std::size_t{program.capacity.step_rows} * op.used;
    hidden = op.gate != kNone ? program.tensors[op.gate].rows : program.tensors[op.down].columns;
    choices = scratch.take<Choice>(seats);
    wide = scratch.take(seats, program.buffer_widths[op.output]);
    gate = scratch.take(seats, hidden);
    up = scratch.take(seats, hidden);
    products = scratch.take<Product>(program.buffer_widths[op.scores]);
  }

  std::size_t hidden;
  Choice* choices;  // [row][used], best first.
  float* wide;      // For each seat: its input, and later its result.
  float* gate;
  float* up;
  Product* products;
};

// Expert e has the seats from [e] to [e + 1].
using FirstSeats = std::array<std::uint32_t, kMaxExperts + 1>;

// Each weighs as much as its score. A NaN wins, and so reaches the result.
void choose(std::span<const float> scores, std::span<Choice> choices) {
  std::bitset<kMaxExperts> taken;
  for (Choice& choice : choices) {
    std::size_t best = 0;
    while (taken[best]) ++best;
    for (std::size_t expert = best + 1; expert < scores.size(); ++expert) {
      if (!taken[expert] && (scores[expert] > scores[best] || std::isnan(scores[expert])))
        best = expert;
    }
    taken.set(best);
    choice.expert = best;
    choice.weight = scores[best];
  }
}

void divide_by_sum(std::span<Choice> choices) {
  float total = 0;
  for (const Choice& choice : choices) total += choice.weight;
  for (Choice& choice : choices) choice.weight /= total;
}

void apply_softmax(std::span<Choice> choices) {
  const float highest = choices[0].weight;
  for (Choice& choice : choices) choice.weight = std::exp(choice.weight - highest);
  divide_by_sum(choices);
}

void route(const Route& op, const StepContext& step, std::span<float> scores) {
  std::array<Choice, kMaxExpertsUsed> room{};
  const std::span choices = std::span(room).first(op.used);
  if (op.gating == Gating::kSoftmax) {
    choose(scores, choices);
    apply_softmax(choices);
  } else {
    std::array<float, kMaxExperts> biased{};
    for (std::size_t i = 0; i < scores.size(); ++i) {
      biased[i] = sigmoid(scores[i]) + (op.bias == kNone ? 0 : step.vector(op.bias)[i]);
    }
    choose(std::span(biased).first(scores.size()), choices);
    for (Choice& choice : choices) choice.weight = sigmoid(scores[choice.expert]);
    divide_by_sum(choices);
  }
  std::ranges::fill(scores, -std::numeric_limits<float>::infinity());
  for (const Choice& choice : choices) {
    const float scale = op.scales == kNone ? 1 : step.vector(op.scales)[choice.expert];
    scores[choice.expert] = choice.weight * op.factor * scale;
  }
}

FirstSeats assign_seats(std::span<Choice> choices) {
  FirstSeats first{};
  for (Choice& choice : choices) choice.seat = first[choice.expert + 1]++;
  for (std::size_t expert = 0; expert < kMaxExperts; ++expert) first[expert + 1] += first[expert];
  for (Choice& choice : choices) choice.seat += first[choice.expert];
  return first;
}

// Multiplies each seat's input by its expert's matrix.
void multiply_seats(const StepContext& step, TensorId stack, const FirstSeats& first,
                    const float* inputs, float* outputs, Product* products) {
  std::size_t count = 0;
  for (std::size_t expert = 0; expert < step.program.tensors[stack].experts; ++expert) {
    if (first[expert] == first[expert + 1]) continue;
    const Matrix matrix = step.matrix(stack, expert);
    products[count++] = {matrix, inputs + first[expert] * matrix.columns,
                         first[expert + 1] - first[expert], outputs + first[expert] * matrix.rows,
                         matrix.rows};
  }
  step.multiply({products, count});
}

// A step's rows, seated at the experts that they choose.
class Seating {
 public:
  Seating(const Experts& op, const StepContext& step, const ExpertsScratch& scratch)
      : op_(op), step_(step), scratch_(scratch) {
    for (std::size_t row = 0; row < step.rows(); ++row) {
      choose({step.buffer(op.scores, row), step.width(op.scores)}, choices_of(row));
      if (op.is_routed == 0) apply_softmax(choices_of(row));
    }
    first_ = assign_seats({scratch.choices, step.rows() * op.used});
  }

  void compute_hidden() const {
    const std::size_t width = step_.width(kResidual);
    step_.threads.run(step_.rows(), [&](std::size_t row, std::uint32_t) {
      for (const Choice& choice : choices_of(row)) {
        normalise(step_.buffer(kResidual, row), step_.vector(op_.norm), op_.epsilon, width,
                  scratch_.wide + choice.seat * width);
      }
    });
    multiply_seats(step_, op_.gate, first_, scratch_.wide, scratch_.gate, scratch_.products);
    multiply_seats(step_, op_.up, first_, scratch_.wide, scratch_.up, scratch_.products);
    step_.threads.run(step_.rows(), [&](std::size_t row, std::uint32_t) {
      for (const Choice& choice : choices_of(row)) {
        float* gate = with_bias(scratch_.gate, op_.gate_bias, scratch_.hidden, choice);
        const float* up = with_bias(scratch_.up, op_.up_bias, scratch_.hidden, choice);
        for (std::size_t i = 0; i < scratch_.hidden; ++i) {
          gate[i] = activate(op_.activation, gate[i], up[i]);
        }
      }
    });
  }

  // Out of the first half, or into the second.
  void pass_hidden() const {
    for (std::size_t index = 0; index < step_.rows() * op_.used; ++index) {
      float* seated = scratch_.gate + scratch_.choices[index].seat * scratch_.hidden;
      float* by_choice = step_.buffer(op_.hidden) + index * scratch_.hidden;
      if (op_.gate != kNone) std::copy_n(seated, scratch_.hidden, by_choice);
      if (op_.down != kNone) std::copy_n(by_choice, scratch_.hidden, seated);
    }
  }

  void add_results() const {
    const std::size_t width = step_.width(op_.output);
    multiply_seats(step_, op_.down, first_, scratch_.gate, scratch_.wide, scratch_.products);
    step_.threads.run(step_.rows(), [&](std::size_t row, std::uint32_t) {
      float* output = step_.buffer(op_.output, row);
      if (op_.combine == Combine::kStore) std::fill_n(output, width, 0.0F);
      for (const Choice& choice : choices_of(row)) {
        const float* result = with_bias(scratch_.wide, op_.down_bias, width, choice);
        for (std::size_t i = 0; i < width; ++i) output[i] += choice.weight * result[i];
      }
    });
  }

 private:
  // The choice's row of `seats`, once its expert's bias has been added to it.
  float* with_bias(float* seats, TensorId bias, std::size_t width, const Choice& choice) const {
    float* values = seats + choice.seat * width;
    if (bias == kNone) return values;
    const float* own = step_.vector(bias) + choice.expert * width;
    for (std::size_t i = 0; i < width; ++i) values[i] += own[i];
    return values;
  }

  std::span<Choice> choices_of(std::size_t row) const {
    return {scratch_.choices + row * op_.used, op_.used};
  }

  const Experts& op_;
  const StepContext& step_;
  ExpertsScratch scratch_;
  FirstSeats first_{};
};

}  // namespace

Needs needs(const Route& /*op*/, const Program& /*program*/) {
  return {};
}

void run(const Route& op, const StepContext& step) {
  for (std::size_t row = 0; row < step.rows(); ++row) {
    route(op, step, {step.buffer(op.scores, row), step.width(op.scores)});
  }
}

Needs needs(const Experts& op, const Program& program) {
  Scratch scratch;
  ExpertsScratch(op, program, scratch);
  return {.scratch_bytes = scratch.used()};
}

void run(const Experts& op, const StepContext& step) {
  Scratch memory = step.scratch();
  const Seating seating(op, step, ExpertsScratch(op, step.program, memory));
  if (op.gate != kNone) seating.compute_hidden();
  if (op.hidden != kNone) seating.pass_hidden();
  if (op.down != kNone) seating.add_results();
}

}  // namespace diemux::kernels::cpu
