#include <array>
#include <bitset>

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

void route(std::span<const float> scores, std::span<Choice> choices) {
  std::bitset<kMaxExperts> taken;
  float total = 0;
  for (Choice& choice : choices) {
    std::size_t best = 0;
    while (taken[best]) ++best;
    for (std::size_t expert = best + 1; expert < scores.size(); ++expert) {
      if (!taken[expert] && scores[expert] > scores[best]) best = expert;
    }
    taken.set(best);
    choice.expert = best;
    choice.weight = std::exp(scores[best] - scores[choices[0].expert]);
    total += choice.weight;
  }
  for (Choice& choice : choices) choice.weight /= total;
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
      route({step.buffer(op.scores, row), step.width(op.scores)}, choices_of(row));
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
    const std::size_t each = op_.used * scratch_.hidden;
    step_.threads.run(step_.rows(), [&](std::size_t part, std::uint32_t) {
      for (std::size_t i = part * each; i < (part + 1) * each; ++i) {
        scratch_.gate[i] = silu(scratch_.gate[i]) * scratch_.up[i];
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
      for (const Choice& choice : choices_of(row)) {
        const float* result = scratch_.wide + choice.seat * width;
        for (std::size_t i = 0; i < width; ++i) output[i] += choice.weight * result[i];
      }
    });
  }

 private:
  std::span<Choice> choices_of(std::size_t row) const {
    return {scratch_.choices + row * op_.used, op_.used};
  }

  const Experts& op_;
  const StepContext& step_;
  ExpertsScratch scratch_;
  FirstSeats first_{};
};

}  // namespace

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
