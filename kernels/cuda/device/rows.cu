// The operations that work on a row's values, with no matrix.

#include "kernels/cuda/device/activation.cuh"
#include "kernels/cuda/row_arguments.h"

namespace diemux::kernels::cuda {
namespace {

DEVICE u32 own_column() {
  return block_x() * kBlockThreads + thread_index();
}

template <typename Term>
DEVICE float sum_over(const float* values, u32 size, Term term) {
  float sum = 0;
  UNROLL_BY(4)
  for (u32 i = thread_index(); i < size; i += block_threads()) sum += term(values[i]);
  return block_reduce(sum);
}

DEVICE void rescale_group(const Rescaling& op, u32 size) {
  const u32 first = (block_y() * blocks_x() + block_x()) * size;
  const float* input = op.input + first;
  const float factor = op.factor * (op.scale != nullptr ? *op.scale : 1);
  float mean = 0;
  float shrink = 1;
  if (op.norm == NormKind::kLayer) {
    mean = divide(sum_over(input, size, [](float x) { return x; }), static_cast<float>(size));
  }
  if (op.norm != NormKind::kNoNorm) {
    const auto square = [mean](float x) { return (x - mean) * (x - mean); };
    shrink = inverse_rms(sum_over(input, size, square), size, op.epsilon);
  }
  UNROLL_BY(1)
  for (u32 i = thread_index(); i < size; i += block_threads()) {
    const float weight = op.weight != nullptr ? op.weight[i] : 1;
    const float bias = op.bias != nullptr ? op.bias[i] : 0;
    const float addend = op.addend != nullptr ? op.addend[first + i] : 0;
    op.output[first + i] = (fused((input[i] - mean) * shrink, weight, bias) + addend) * factor;
  }
}

}  // namespace

// A thread reads and writes only its own columns, so any of the buffers may be the same.
KERNEL(rescale, RescaleArgs, kMostRescaleThreads, 1) {
  if (block_y() >= args.step->control.row_count) return;
  UNROLL
  for (u32 i = 0; i < kMostRescalings; ++i) {
    if (i < args.count) rescale_group(args.rescalings[i], args.size);
  }
}

KERNEL(activate_rows, ActivateArgs, kBlockThreads, 1) {
  if (block_y() >= args.step->control.row_count || own_column() >= args.width) return;
  float& gate = args.gate[block_y() * args.width + own_column()];
  const float up = args.up != nullptr ? args.up[block_y() * args.up_width + own_column()] : 1;
  gate = activate(args.activation, gate, up);
}

KERNEL(add_place, AddPlaceArgs, kBlockThreads, 1) {
  const u32 row = block_y();
  if (row >= args.step->control.row_count) return;
  const Row& place = args.rows[row];
  u32 separators = 0;
  for (u32 earlier = args.step->control.spans[place.span].first_row + thread_index(); earlier < row;
       earlier += kBlockThreads) {
    separators += tokens_of(args.step)[earlier] == args.separator ? 1 : 0;
  }
  const u32 type = smaller(block_reduce(separators), 1);
  if (own_column() >= args.width) return;
  float& value = args.residual[row * args.width + own_column()];
  value += args.types[type * args.width + own_column()];
  if (args.positions != nullptr)
    value += args.positions[place.position * args.width + own_column()];
}

KERNEL(cap_logits, CapArgs, kBlockThreads, 1) {
  if (block_y() >= args.step->control.output_count || own_column() >= args.width) return;
  float& logit = args.logits[u64{block_y()} * args.width + own_column()];
  // An infinity becomes NaN, and so is still reported.
  logit = fused(logit, 0, args.cap * fused(sigmoid(divide(2 * logit, args.cap)), 2, -1));
}

}  // namespace diemux::kernels::cuda
