#include "kernels/cpu/operations.h"

namespace diemux::kernels::cpu {

Needs needs(const Join& /*op*/, const Program& /*program*/) {
  return {};
}

void run(const Join& op, const StepContext& step) {
  const std::size_t width = step.width(kResidual);
  const Drafting& drafting = step.control.drafting;
  for (std::size_t row = 0; row < step.rows(); ++row) {
    float* embedded = step.buffer(op.output, row);
    float* hidden = embedded + width;
    normalise(step.buffer(op.embedding, row), step.vector(op.embedding_norm), op.epsilon, width,
              embedded);
    if (drafting.pass > 1) {
      normalise(step.buffer(kResidual, row), step.vector(op.own_norm), op.epsilon, width, hidden);
    } else {
      normalise(step.buffer(op.trunk, drafting.pass == 1 ? drafting.last_right[row] : row),
                step.vector(op.trunk_norm), op.epsilon, width, hidden);
    }
    normalise(hidden, step.vector(op.hidden_norm), op.epsilon, width, hidden);
  }
}

}  // namespace diemux::kernels::cpu
