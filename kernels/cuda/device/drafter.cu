// What only a drafter needs: the die's side of kernels/ops/drafting.h, and an MTP head's input.

#include "kernels/cuda/device/math.cuh"
#include "kernels/ops/drafting.h"

namespace diemux::kernels::cuda {
namespace {

DEVICE u32* tokens_to_change(StepState* step) {
  return reinterpret_cast<u32*>(step + 1);
}

// A thread writes only what it has read, so `to` may be `from`.
DEVICE void normalise_row(const JoinArgs& args, const float* from, const float* norm, float* to) {
  float squares = 0;
  for (u32 i = thread_index(); i < args.width; i += kBlockThreads) {
    squares = fused(from[i], from[i], squares);
  }
  const float scale = inverse_rms(block_reduce(squares), args.width, args.epsilon);
  for (u32 i = thread_index(); i < args.width; i += kBlockThreads)
    to[i] = from[i] * scale * norm[i];
}

}  // namespace

KERNEL(start_following, DraftArgs, kWarpLanes, 1) {
  if (thread_index() != 0) return;
  begin_following(args.step->control, tokens_to_change(args.step), args.predictions,
                  args.looks_ahead != 0);
}

KERNEL(start_pass, DraftArgs, kWarpLanes, 1) {
  if (thread_index() != 0) return;
  StepControl& control = args.step->control;
  begin_pass(control, tokens_to_change(args.step), args.predictions, args.looks_ahead != 0);
  for (u32 s = 0; s < control.span_count; ++s) {
    const Span& span = control.spans[s];
    args.rows[s] = {span.position, span.first_page, span.state, s};
    args.output_rows[s] = s;
  }
}

// A block for each half of a row.
KERNEL(join, JoinArgs, kBlockThreads, 1) {
  const StepControl& control = args.step->control;
  const u32 row = block_x();
  if (row >= control.row_count) return;
  float* to = args.output + (2 * row + block_y()) * args.width;
  if (block_y() == 0) {
    return normalise_row(args, args.embedding + row * args.width, args.embedding_norm, to);
  }
  const u32 pass = control.drafting.pass;
  const u32 source = pass == 1 ? control.drafting.last_right[row] : row;
  normalise_row(args, (pass > 1 ? args.own : args.trunk) + source * args.width,
                pass > 1 ? args.own_norm : args.trunk_norm, to);
  normalise_row(args, to, args.hidden_norm, to);
}

}  // namespace diemux::kernels::cuda
