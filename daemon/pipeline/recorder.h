#pragma once

// Counts and traces a pipeline's steps. Nothing here decides anything.

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "daemon/pipeline/deployment.h"

namespace diemux::pipeline {

// Since the model was loaded, or last recovered.
struct DieCounters {
  std::uint32_t die = 0;
  std::int32_t pid = 0;           // Of the worker; 0 once it is gone.
  std::int32_t detached_pid = 0;  // Of the process that computes for a simulated die, or 0.
  std::uint64_t allocated_bytes = 0;
  std::uint64_t launches = 0;
  std::uint64_t link_bytes = 0;  // Control blocks, hand-offs, exchanges, marks and predictions.
  std::uint64_t extra_link_bytes = 0;  // Masks, logit adjustments and logits.
  std::uint64_t swaps = 0;             // To this die, since the daemon started.
  std::uint64_t worker_allocations = 0;
  double busy_seconds = 0;
  std::optional<std::uint32_t> temperature_c;
  bool slowed = false;    // It is too hot, and rests after each step.
  std::uint32_t xid = 0;  // The driver's last critical error, or 0.
};

class Recorder {
 public:
  explicit Recorder(const Deployment& deployment);

  // `call` launched the step, unless it was on standby.
  void on_finish(std::uint32_t die, const kernels::StepControl& step,
                 std::optional<std::uint32_t> call, protocol::Time start, protocol::Time end);
  void on_profile(std::uint32_t die, protocol::Time start, std::span<const double> seconds);
  void on_result(std::uint32_t number, protocol::Time submitted);
  void on_drafts(std::uint64_t drafted, std::uint64_t accepted);

  // All but `slowed`. For any thread.
  DieCounters counters(std::uint32_t die) const;

 private:
  struct Tally {
    std::atomic<std::uint64_t> launches = 0;
    std::atomic<std::uint64_t> link_bytes = 0;
    std::atomic<std::uint64_t> extra_link_bytes = 0;
    std::atomic<std::int64_t> busy_ns = 0;
    std::uint64_t exchanged_row_bytes = 0;
  };

  void count_traffic(std::uint32_t die, const kernels::StepControl& step);

  const Deployment& deployment_;
  rig::Group& group_ = deployment_.group();
  rig::Trace* trace_ = group_.rig().trace();
  kernels::RingLayout layout_ = kernels::ring_layout(deployment_.shape());
  std::vector<Tally> tallies_;
};

}  // namespace diemux::pipeline
