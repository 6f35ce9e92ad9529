// What experts need beside their products: choosing them, grouping a prompt's rows by them, and
// their activations and biases.

#include "kernels/cuda/device/activation.cuh"
#include "kernels/cuda/device/routing.cuh"
#include "kernels/ops/order.h"

namespace diemux::kernels::cuda {

// The Route operation: a block for each row, and a thread for each expert.
KERNEL(weigh_experts, WeighExpertsArgs, kRouteMaxExperts, 1) {
  SHARED u32 keys[kRouteMaxExperts];
  SHARED float winners[kRouteMaxUsed];
  if (block_x() >= args.step->control.row_count) return;
  const u32 expert = thread_index();
  const bool exists = expert < args.experts;
  float* place = args.scores + block_x() * args.experts + smaller(expert, args.experts - 1);
  const bool is_softmax = args.gating == Gating::kSoftmax;
  const float score = is_softmax ? *place : sigmoid(*place);
  keys[expert] =
      key_of_score(exists, score + (exists && args.bias != nullptr ? args.bias[expert] : 0));
  sync_block();
  const u32 rank = exists ? rank_among(keys, 0, block_threads(), 4, expert) : args.used;
  if (rank < args.used) winners[rank] = score;
  sync_block();
  if (!exists) return;
  const auto strength = [&](float of) { return is_softmax ? exponential(of - winners[0]) : of; };
  float sum = 0;
  UNROLL_BY(1)
  for (u32 i = 0; i < args.used; ++i) sum += strength(winners[i]);
  const float scale = args.scales != nullptr ? args.scales[expert] : 1;
  *place = rank < args.used ? divide(strength(score), sum) * args.factor * scale : -kInfinity;
}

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

// For ProjectHeads, in which every row "chooses" every head. A thread for each batch.
KERNEL(group_by_head, RouteArgs, kBlockThreads, 1) {
  const u32 batch = block_x() * kBlockThreads + thread_index();
  if (batch >= args.batch_count) return;
  const u32 heads = args.choice.experts;
  const u32 head = batch / (args.batch_count / heads);
  const u32 row = batch % (args.batch_count / heads) * kExpertBatchRows;
  const u32 rows = args.step->control.row_count;
  args.batches[batch] = {head, batch * kExpertBatchRows,
                         smaller(rows - smaller(row, rows), kExpertBatchRows)};
  UNROLL
  for (u32 i = 0; i < kExpertBatchRows; ++i) {
    args.sorted_choices[batch * kExpertBatchRows + i] = (row + i) * heads + head;
  }
}

// grid.y counts the rows, and grid.z their choices.
KERNEL(activate_experts, ActivateExpertsArgs, kBlockThreads, 1) {
  const u32 column = block_x() * kBlockThreads + thread_index();
  if (block_y() >= args.step->control.row_count || column >= args.width) return;
  const u32 choice = block_y() * args.choice.used + block_z();
  const u32 at = choice * args.width + column;
  const u32 bias_at = args.choice.choices[choice].expert * args.width + column;
  const float gate = args.gate[at] + (args.gate_bias != nullptr ? args.gate_bias[bias_at] : 0);
  const float up = args.up[at] + (args.up_bias != nullptr ? args.up_bias[bias_at] : 0);
  args.gate[at] = activate(args.activation, gate, up);
}

KERNEL(add_expert_biases, ExpertBiasArgs, kBlockThreads, 1) {
  const u32 row = block_y();
  const u32 column = block_x() * kBlockThreads + thread_index();
  if (row >= args.step->control.row_count || column >= args.width) return;
  float sum = 0;
  UNROLL_BY(4)
  for (u32 c = row * args.choice.used; c < (row + 1) * args.choice.used; ++c) {
    const Choice& choice = args.choice.choices[c];
    sum = fused(choice.weight, args.bias[choice.expert * args.width + column], sum);
  }
  args.output[row * args.width + column] += sum;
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
  float& output = args.residual[row * args.width + column];
  output = (args.adds != 0 ? output : 0) + sum_slices(sums);
}

}  // namespace diemux::kernels::cuda
