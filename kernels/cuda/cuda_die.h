#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/die/die.h"

namespace diemux::kernels::cuda {

struct Options {
  // The GPU's PCI address, as 0000:03:00.0. Empty takes the first GPU.
  std::string bus_id;
  // Fail unless the process sees exactly one GPU, as a confined worker must.
  bool must_be_alone = false;
  // Off launches a step's kernels one by one, to measure what graphs gain.
  bool graphs = true;
  // For tests: every buffer is its own allocation, between guard bytes that wait() checks.
  bool guards = false;
  // For tests: shape launches for this many multiprocessors. Zero takes the GPU's own count.
  std::uint32_t multiprocessors = 0;
};

// Loads the driver, and creates the process's context on the GPU.
std::unique_ptr<Die> open_die(const Lease& lease, const Options& options);

// The GPUs that this process may use. It starts the driver, which touches every one of them, so it
// is for boards whose dies are all mapped, and for a process that will not fork afterwards.
// The list leaves `free_bytes` and `allocated_bytes` at zero.
std::vector<DieInfo> list_gpus(const Lease& lease);

// Exactly what Die::load allocates. Needs no GPU.
Footprint footprint(const Program& program);

// VRAM to leave for the context, the kernels' code and the graphs.
inline constexpr std::uint64_t kDriverReserveBytes = std::uint64_t{256} << 20;

}  // namespace diemux::kernels::cuda
