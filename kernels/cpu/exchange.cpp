#include "kernels/cpu/operations.h"
#include "kernels/ops/transfers.h"

namespace diemux::kernels::cpu {

Needs needs(const Exchange& /*op*/, const Program& /*program*/) {
  return {};
}

void run(const Exchange& op, const StepContext& step) {
  const Rank& rank = step.program.rank;
  if (op.kind != ExchangeKind::kTake) {
    return step.exchange.run(transfer_of(op, rank, [&](BufferId id) { return step.buffer(id); }),
                             step.control.row_count);
  }
  for (std::size_t row = 0; row < step.rows(); ++row) {
    std::copy_n(step.buffer(op.whole, row) + op.shares.starts[rank.index], step.width(op.part),
                step.buffer(op.part, row));
  }
}

}  // namespace diemux::kernels::cpu
