#pragma once

// Times a model's steps on a modelled K80, with the shipped lowering and machine code.

#include <map>
#include <string>
#include <vector>

#include "kernels/ops/ring.h"
#include "tests/kepler/driver/gpu.h"
#include "tests/kepler/timing/timed_gpu.h"
#include "tests/kepler/tool/interpreted_die.h"

namespace diemux::kepler {

// Launches that differ only in their addresses.
struct TimedLaunch {
  const Kernel* kernel;
  std::array<std::uint32_t, 3> blocks;
  std::uint32_t threads;
  LaunchTime time;
  std::uint32_t count = 0;
};

struct StepTime {
  std::uint32_t launch_count() const;
  double seconds(double gap_s) const;

  std::vector<TimedLaunch> launches;  // In the order in which each first came.
  double traffic_seconds = 0;         // Between ranks, by the table of costs.
  double table_seconds = 0;           // What the table of costs says.
};

// The weights are zeros, which take the time of any others. Only what decides the choice of experts
// is random, so rows choose evenly and independently. Rows `routes` apart choose alike.
// A rank finds the others' packets waiting for it.
class StepTimer {
 public:
  StepTimer(const kernels::Program& program, const Parameters& parameters, std::uint32_t routes);

  // A prompt's rows are of one sequence, and each generated row is of another. `drafts` guesses
  // follow the first generated row, in a reply whose last guesses were all right.
  StepTime time(kernels::RowKind kind, std::uint32_t rows, std::uint32_t position,
                std::uint32_t drafts);

 private:
  LaunchTime time_exchange(Grid& grid);
  void fill_what_routes();
  void upload(kernels::TensorId id, std::uint32_t rows);
  void write_step(kernels::RowKind kind, std::uint32_t rows, std::uint32_t position,
                  std::uint32_t drafts);

  const kernels::Program& program_;
  const kernels::RingShape shape_;
  const std::uint64_t ring_bytes_;
  const std::uint32_t different_tokens_;
  InterpretedDie rig_;
  TimedGpu gpu_;
  TimedGpu gpu_with_free_link_;
  std::uint32_t step_number_ = 0;
};

}  // namespace diemux::kepler
