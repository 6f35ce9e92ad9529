// The start and the end of a step: the die's side of the protocol in kernels/ops/step.h.

#include "kernels/cuda/device/step_state.cuh"
#include "kernels/cuda/product_arguments.h"

namespace diemux::kernels::cuda {
namespace {

// Adds this block's terms to the step's checksum. True, with the whole sum, in one thread of the
// grid.
DEVICE bool finish_checksum(StepState* step, u32& sum) {
  sum = block_reduce(sum);
  if (blocks_x() == 1) return thread_index() == 0;
  if (thread_index() == 0) atomic_add(&step->partial_checksum, sum);
  if (!arrives_last(&step->arrivals, blocks_x()) || thread_index() != 0) return false;
  sum = load_fresh(&step->partial_checksum);
  step->partial_checksum = 0;
  return true;
}

}  // namespace

// Comes before each step on standby.
KERNEL(await_step, AwaitArgs, kWarpLanes, 1) {
  // Between looks, so that the card's other die keeps nearly all of their link.
  constexpr u32 kPauseNs = 4000;
  StepState* step = args.step;
  if (thread_index() != 0) return;
  if (step->ended_order != args.order) {
    const u32 number = step->number + 1;
    const u32 start = clock_ns();
    for (u32 waited = 0; waited < args.patience_ns;) {
      const u64 permit = load_fresh(reinterpret_cast<const u64*>(&args.words->permit));
      const bool has_arrived =
          args.stage == 0 ||
          load_fresh(&marks_of(args.ring, number)[args.stage - 1].number) == number;
      const Wait wait = judge_wait({static_cast<u32>(permit), static_cast<u32>(permit >> 32)},
                                   args.order, number, has_arrived);
      if (wait == Wait::kRun) return;
      if (wait == Wait::kLeave) break;
      for (const u32 looked = clock_ns() - start;
           (waited = clock_ns() - start) - looked < kPauseNs;) {
      }
    }
    step->ended_order = args.order;
    fence_system();
    static_cast<volatile StandbyWords*>(args.words)->ended_order = args.order;
  }
  step->is_dismissed = 1;
}

KERNEL(receive_control, ReceiveControlArgs, kBlockThreads, 1) {
  StepState* step = args.step;
  if (step->is_dismissed != 0) {
    if (thread_index() == 0) fail_step(step, StepStatus::kDismissed);
    return;
  }
  StepControl& control = step->control;
  const u32 number = step->number + 1;
  const auto* from = reinterpret_cast<const u32*>(mailbox_of(args.ring, number));
  auto* words = reinterpret_cast<u32*>(&control);
  const u32 max_words = args.ring.layout.control_bytes / 4;

  // A short step arrives in this one trip over the link.
  if (thread_index() < max_words) words[thread_index()] = load_fresh(from + thread_index());
  sync_block();
  const u32 count = smaller(control_words(control.row_count, control.page_count), max_words);
  u32 sum = 0;
  for (u32 i = thread_index(); i < count; i += kBlockThreads) {
    if (i >= kBlockThreads) words[i] = load_fresh(from + i);
    if (i > 0) sum += checksum_term(control_key(number), i, words[i]);
  }
  const bool is_sound = block_reduce(sum) == control.checksum && control.number == number &&
                        control.kind == args.kind && control.row_count <= args.max_rows &&
                        (args.has_runs || !has_runs(control));
  sync_block();
  if (thread_index() == 0) {
    step->number = number;
    step->status = StepStatus::kOk;
    if (!is_sound) fail_step(step, StepStatus::kBadControl);
  }
  if (!is_sound) return;

  u32 first_output = 0;
  for (u32 s = 0; s < control.span_count; ++s) {
    const Span& span = control.spans[s];
    for (u32 i = thread_index(); i < span.row_count; i += kBlockThreads) {
      args.rows[span.first_row + i] = {span.position + i, span.first_page, span.state, s};
      if (i < span.output_count) {
        args.output_rows[first_output + i] =
            span.first_row + span.row_count - span.output_count + i;
      }
    }
    first_output += span.output_count;
  }
}

KERNEL(receive_residual, HandOffArgs, kBlockThreads, 1) {
  StepState* step = args.step;
  const u32 key = hand_off_key(step->number, args.stage - 1);
  const auto* from = reinterpret_cast<const Word4*>(mailbox_of(args.ring, step->number) +
                                                    args.ring.layout.residual);
  const u32 count = step->control.row_count * (args.ring.layout.width / 4);
  u32 sum = 0;
  for (u32 i = block_x() * kBlockThreads + thread_index(); i < count;
       i += blocks_x() * kBlockThreads) {
    const Word4 words = load_fresh(from + i);
    view<Word4>(args.data + 4 * i) = words;
    UNROLL
    for (u32 j = 0; j < 4; ++j) sum += checksum_term(key, 4 * i + j, words[j]);
  }
  if (!finish_checksum(step, sum) || step->status != StepStatus::kOk) return;

  // A mark starts with its status, checksum and number.
  const Word4 mark = load_fresh(
      reinterpret_cast<const Word4*>(marks_of(args.ring, step->number) + args.stage - 1));
  if (mark[2] == step->number && mark[0] != static_cast<u32>(StepStatus::kOk)) {
    fail_step(step, StepStatus::kUpstreamFailed);
  } else if (mark[2] != step->number || mark[1] != sum) {
    fail_step(step, StepStatus::kBadHandOff);
  }
}

// A thread copies the same offsets for every command, so the commands need no barrier between them.
KERNEL(run_state_commands, StateCommandsArgs, kBlockThreads, 1) {
  const StepControl& control = args.step->control;
  for (u32 c = 0; c < control.command_count; ++c) {
    const StateCommand& command = control.commands[c];
    for (u32 p = 0; p < args.pool_count; ++p) {
      const Pool& pool = args.pools[p];
      if (pool.copied_by != command.action) continue;
      const u32 count = pool.entry_bytes / 16;
      const Word4* from = reinterpret_cast<const Word4*>(pool.base) + u64{command.from} * count;
      Word4* to = reinterpret_cast<Word4*>(pool.base) + u64{command.to} * count;
      for (u32 i = block_x() * kBlockThreads + thread_index(); i < count;
           i += blocks_x() * kBlockThreads) {
        to[i] = from[i];
      }
    }
  }
}

KERNEL(send, HandOffArgs, kBlockThreads, 1) {
  StepState* step = args.step;
  const RingLayout& layout = args.ring.layout;
  const u32 key = hand_off_key(step->number, args.stage);
  auto* to = reinterpret_cast<u32*>(mailbox_of(args.ring, step->number) +
                                    (args.is_predictions ? layout.predictions : layout.residual));
  const u32 predictions = step->control.drafting.first_prediction + step->control.output_count;
  const u32 count = args.is_predictions ? predictions * (sizeof(Prediction) / 4)
                                        : step->control.row_count * layout.width;
  u32 sum = 0;
  for (u32 i = block_x() * kBlockThreads + thread_index(); i < count;
       i += blocks_x() * kBlockThreads) {
    const u32 word = args.data[i];
    to[i] = word;
    sum += checksum_term(key, i, word);
  }
  fence_system();
  if (finish_checksum(step, sum)) end_step(args, sum);
}

KERNEL(write_mark, MarkArgs, kWarpLanes, 1) {
  if (thread_index() == 0) *static_cast<volatile u32*>(args.mark) = args.value;
}

// Prefill normalises once for all of a matrix's blocks; decode does it within the product.
KERNEL(normalise, NormArgs, kBlockThreads, 1) {
  if (block_x() >= args.step->control.row_count) return;
  const float* input = args.input + block_x() * args.width;
  float* output = args.output + block_x() * args.width;
  float squares = 0;
  for (u32 i = thread_index(); i < args.width; i += kBlockThreads) {
    squares = fused(input[i], input[i], squares);
  }
  const float scale = inverse_rms(block_reduce(squares), args.width, args.epsilon);
  for (u32 i = thread_index(); i < args.width; i += kBlockThreads) {
    output[i] = input[i] * scale * args.weight[i];
  }
}

}  // namespace diemux::kernels::cuda
