#pragma once

// How a step fails, and how it ends.

#include "kernels/cuda/device/math.cuh"

namespace diemux::kernels::cuda {

DEVICE StageMark* marks_of(const HostRing& ring, u32 number) {
  return reinterpret_cast<StageMark*>(mailbox_of(ring, number) + ring.layout.marks);
}

// With its counts at zero, every later kernel of the step does nothing.
DEVICE void fail_step(StepState* step, StepStatus status) {
  step->status = status;
  step->control.row_count = 0;
  step->control.span_count = 0;
  step->control.output_count = 0;
  step->control.command_count = 0;
  step->control.drafting.first_prediction = 0;
}

// By one thread, once all that leaves has been written.
DEVICE void end_step(const HandOffArgs& args, u32 checksum) {
  StepState* step = args.step;
  step->is_dismissed = 0;
  if (step->status == StepStatus::kDismissed) return;

  volatile StageMark* mark = marks_of(args.ring, step->number) + args.stage;
  mark->status = step->status;
  mark->checksum = checksum;
  fence_system();
  mark->number = step->number;
}

}  // namespace diemux::kernels::cuda
