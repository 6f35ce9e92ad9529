#include "daemon/engine/drive.h"

namespace diemux::engine {

bool drive(Scheduler& scheduler, pipeline::Pipeline& pipeline, pipeline::Time deadline) {
  const auto now_s = [&pipeline] { return protocol::seconds(pipeline.now().time_since_epoch()); };
  while (const std::optional<Step> step = scheduler.next_step(now_s())) {
    pipeline.submit(step->kind, step->spans, step->commands);
  }
  const std::optional<pipeline::StepResult> result = pipeline.wait(deadline);
  if (!result) return false;
  if (result->failure.empty()) {
    scheduler.finish_step(result->predictions, now_s());
  } else {
    scheduler.fail_step(result->failure);
  }
  return true;
}

SchedulerSettings settings_for(const kernels::RingShape& shape, bool overlap) {
  return {.capacity = shape.capacity,
          .vocabulary = shape.vocabulary,
          .lanes = overlap ? shape.stage_count : 1,
          .depth = shape.depth};
}

}  // namespace diemux::engine
