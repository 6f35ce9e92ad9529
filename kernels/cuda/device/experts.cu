// Chooses each row's experts on the die, and in prefill groups the rows by expert.

#include "kernels/cuda/device/math.cuh"

namespace diemux::kernels::cuda {

// How many of `keys` beat the one at `place`, which is above 0. The earlier of two equals wins.
DEVICE u32 rank_among(const u32* keys, u32 count, u32 place) {
  const u32 key = keys[place];
  u32 rank = 0;
  UNROLL_BY(4)
  for (u32 first = 0; first < count; first += 4) {
    const Word4 others = view<Word4>(keys + first);
    UNROLL
    for (u32 j = 0; j < 4; ++j) rank += others[j] > key - (first + j < place);
  }
  return rank;
}

// A block for each row, and a thread for each expert. Each warp's best go on to a final.
KERNEL(choose_experts, RouteArgs, kRouteMaxExperts, 1) {
  SHARED u32 keys[kRouteMaxExperts];
  SHARED u32 finalists[kRouteMaxExperts];
  SHARED Choice chosen[kRouteMaxUsed];
  const u32 expert = thread_index();
  const float score = expert < args.experts ? args.scores[block_x() * args.experts + expert] : 0;
  if (block_x() >= args.step->control.row_count) return;
  // Keys order every NaN too, so the ranks are always a permutation. A NaN ranks first, and so
  // reaches the result.
  const u32 key = expert >= args.experts ? 0 : score != score ? ~0U : order_key(score);
  keys[expert] = key;
  finalists[expert] = 0;
  sync_block();

  const u32 warp_rank = rank_among(keys + warp_index() * kWarpLanes, kWarpLanes, lane_index());
  const u32 place = warp_index() * args.used + warp_rank;
  const bool is_finalist = expert < args.experts && warp_rank < args.used;
  if (is_finalist) finalists[place] = key;
  sync_block();

  if (is_finalist) {
    const u32 rank = rank_among(finalists, block_threads() / kWarpLanes * args.used, place);
    if (rank < args.used) chosen[rank] = {expert, score};
  }
  sync_block();

  if (warp_index() != 0) return;
  const u32 slot = lane_index();
  const float weight = slot < args.used ? exponential(chosen[slot].weight - chosen[0].weight) : 0;
  const float sum = warp_reduce(weight, kRouteMaxUsed);
  if (slot < args.used) {
    args.choices[block_x() * args.used + slot] = {chosen[slot].expert, divide(weight, sum)};
  }
}

// One block. The order within an expert's batches varies, and changes no row's result.
KERNEL(group_by_expert, RouteArgs, kRouteMaxExperts, 1) {
  SHARED u32 counts[kRouteMaxExperts];
  SHARED u32 cursors[kRouteMaxExperts];
  const u32 expert = thread_index();
  const u32 choice_count = args.step->control.row_count * args.used;
  counts[expert] = 0;
  for (u32 b = thread_index(); b < args.batch_count; b += block_threads()) {
    args.batches[b] = {0, 0, 0};
  }
  sync_block();
  for (u32 c = thread_index(); c < choice_count; c += block_threads()) {
    atomic_add(&counts[args.choices[c].expert], 1);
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
    args.sorted_choices[atomic_add(&cursors[args.choices[c].expert], 1)] = c;
  }
}

KERNEL(sum_experts, SumExpertsArgs, kBlockThreads, 1) {
  const u32 row = block_y();
  const u32 column = block_x() * kBlockThreads + thread_index();
  if (row >= args.step->control.row_count || column >= args.width) return;
  float sum = 0;
  UNROLL_BY(4)
  for (u32 c = row * args.used; c < (row + 1) * args.used; ++c) {
    sum = fused(args.choices[c].weight, args.outputs[c * args.width + column], sum);
  }
  args.residual[row * args.width + column] += sum;
}

}  // namespace diemux::kernels::cuda
