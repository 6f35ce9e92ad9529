// Chooses each row's experts on the die, and in prefill groups the rows by expert.

#include "kernels/cuda/device/routing.cuh"
#include "kernels/ops/order.h"

namespace diemux::kernels::cuda {

// A block for each row.
KERNEL(choose, RouteArgs, kBlockThreads, 1) {
  SHARED ChoiceMemory memory;
  if (block_x() < args.step->control.row_count) choose_experts(args.choice, block_x(), memory);
}

// One block. The order within an expert's batches varies, and changes no row's result.
KERNEL(group_by_expert, RouteArgs, kRouteMaxExperts, 1) {
  SHARED u32 counts[kRouteMaxExperts];
  SHARED u32 cursors[kRouteMaxExperts];
  const u32 expert = thread_index();
  const u32 choice_count = args.step->control.row_count * args.choice.used;
  counts[expert] = 0;
  for (u32 b = thread_index(); b < args.batch_count; b += block_threads()) {
    args.batches[b] = {0, 0, 0};
  }
  sync_block();
  for (u32 c = thread_index(); c < choice_count; c += block_threads()) {
    atomic_add(&counts[args.choice.choices[c].expert], 1);
  }
  sync_block();

  u32 first = 0;
  u32 batch = 0;
  for (u32 other = 0; other < expert; ++other) {
    first += counts[other];
    batch += divide_up(counts[other], kExpertBatchRows);
  }
  cursors[expert] = first;
  for (u32 done = 0; done < counts[expert]; done += kExpertBatchRows) {
    args.batches[batch++] = {expert, first + done,
                             smaller(counts[expert] - done, kExpertBatchRows)};
  }
  sync_block();
  for (u32 c = thread_index(); c < choice_count; c += block_threads()) {
    args.sorted_choices[atomic_add(&cursors[args.choice.choices[c].expert], 1)] = c;
  }
}

KERNEL(sum_experts, SumExpertsArgs, kBlockThreads, 1) {
  const u32 row = block_y();
  const u32 column = block_x() * kBlockThreads + thread_index();
  if (row >= args.step->control.row_count || column >= args.width) return;
  float sums[kSlices] = {};
  const ChoiceArgs& chosen = args.choice;
  UNROLL_BY(4)
  for (u32 c = row * chosen.used; c < (row + 1) * chosen.used; ++c) {
    add_to_slice(sums, chosen.choices[c].slice,
                 chosen.choices[c].weight * args.outputs[c * args.width + column]);
  }
  args.residual[row * args.width + column] += sum_slices(sums);
}

}  // namespace diemux::kernels::cuda
