#pragma once

// Chooses a row's experts from its scores.

#include "kernels/cuda/device/math.cuh"
#include "kernels/cuda/product_arguments.h"

namespace diemux::kernels::cuda {

// How many of keys [first, end), taking four in every `stride`, beat the one at `place`, which is
// above 0. The earlier of two equals wins.
DEVICE u32 rank_among(const u32* keys, u32 first, u32 end, u32 stride, u32 place) {
  const u32 key = keys[place];
  u32 ranks[4] = {};
  // Code that runs once is slowed most by fetching it.
  UNROLL_BY(1)
  for (; first < end; first += stride) {
    const Word4 others = view<Word4>(keys + first);
    UNROLL
    for (u32 j = 0; j < 4; ++j) ranks[j] += others[j] > key - (first + j < place);
  }
  return ranks[0] + ranks[1] + ranks[2] + ranks[3];
}

// Keys order every NaN too, so the ranks are always a permutation. A NaN ranks first, and so
// reaches the result.
DEVICE u32 key_of_score(bool exists, float score) {
  return !exists ? 0 : score != score ? ~0U : order_key(score);
}

// For a choice that was made in this launch.
DEVICE Choice load_choice(const ChoiceArgs& args, u32 index) {
  const Choice& choice = args.choices[index];
  return {load_fresh(&choice.expert), load_fresh(&choice.slice), load_fresh(&choice.weight)};
}

// The work of one block. The best of each 32 experts go on to a final. The choices are written in
// the order of the experts' numbers, which is that of their sum.
DEVICE void choose_experts(const ChoiceArgs& args, u32 row, ChoiceMemory& memory) {
  const u32 heats = divide_up(args.experts, kWarpLanes);
  UNROLL_BY(1)
  for (u32 expert = thread_index(); expert < heats * kWarpLanes; expert += kBlockThreads) {
    const bool exists = expert < args.experts;
    const float score = exists ? load_fresh(args.scores + row * args.experts + expert) : 0;
    memory.keys[expert] = key_of_score(exists, score);
  }
  static_assert(sizeof memory.finalists / 4 == kBlockThreads);
  memory.finalists[thread_index()] = 0;
  if (thread_index() < kRouteMaxUsed) memory.chosen[thread_index()] = ~0U;
  sync_block();

  UNROLL_BY(1)
  for (u32 expert = thread_index(); expert < args.experts; expert += kBlockThreads) {
    const u32 heat = expert - lane_index();
    const u32 rank = rank_among(memory.keys, heat, heat + kWarpLanes, 4, expert);
    if (rank >= args.used) continue;
    const u32 place = expert / kWarpLanes * args.used + rank;
    memory.finalists[place] = memory.keys[expert];
    memory.finalist_experts[place] = expert;
  }
  sync_block();

  // Four threads rank each finalist.
  UNROLL_BY(1)
  for (u32 first = 0; first < heats * args.used; first += kBlockThreads / 4) {
    const u32 place = first + thread_index() / 4;
    const u32 part = thread_index() % 4;
    const u32 rank =
        warp_reduce(rank_among(memory.finalists, 4 * part, heats * args.used, 16, place), 4);
    if (part == 0 && memory.finalists[place] != 0 && rank < args.used) {
      memory.chosen[rank] = memory.finalist_experts[place];
    }
  }
  sync_block();

  if (warp_index() != 0) return;
  const bool is_used = lane_index() < args.used;
  const u32 expert = memory.chosen[is_used ? lane_index() : 0];
  const float score = from_order_key(memory.keys[expert]);
  const float lead = score - from_order_key(memory.keys[memory.chosen[0]]);
  const float weight = is_used ? exponential(lead) : 0;
  const float sum = warp_reduce(weight, kRouteMaxUsed);
  u32 place = 0;
  UNROLL
  for (u32 other = 0; other < kRouteMaxUsed; ++other) place += memory.chosen[other] < expert;
  if (!is_used) return;
  args.choices[row * args.used + place] = {expert, slice_of_expert(expert, args.experts),
                                           args.is_routed != 0 ? score : divide(weight, sum)};
}

}  // namespace diemux::kernels::cuda
