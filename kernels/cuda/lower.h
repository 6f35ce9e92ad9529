#pragma once

// Turns a program's operations into kernel launches. Needs no driver.

#include <functional>
#include <vector>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/memory_plan.h"
#include "kernels/ops/ring.h"

namespace diemux::kernels::cuda {

// A step is one of the first three. On a die with a drafter, the others follow it, in this order.
enum class Phase : std::uint8_t {
  kModel,
  kLoneRowOnStandby,
  kModelWithRuns,
  kFollow,
  kPass,
  kSend
};

// The steps that one list of launches serves.
struct Bucket {
  RowKind kind;
  std::uint32_t max_rows;
  Phase phase = Phase::kModel;
};

// Smallest first, within each phase and kind.
std::vector<Bucket> buckets(const Program& program);

// A program, and where its pieces lie.
struct LoadedProgram {
  const Program& program;
  const Pieces& addresses;
  HostRing ring;
  std::uint32_t multiprocessors;
  std::uint32_t cache_bytes;  // Of L2.
  // How many of a launch's blocks the GPU runs at once.
  std::function<std::uint32_t(const Launch&)> resident_blocks;
  // Of the stage. A drafter's program does not know them.
  std::uint32_t first_die = program.first_die();
  Postbox* outboxes =
      postboxes(reinterpret_cast<std::byte*>(ring.base), ring.layout, program).outboxes;

  template <typename T>
  T* scratch(Scratch piece) const {
    return reinterpret_cast<T*>(addresses.scratch[piece]);
  }
  // These three give null for kNone.
  float* buffer(BufferId id) const { return at<float>(addresses.buffers, id); }
  const float* vector(TensorId id) const { return at<float>(addresses.tensors, id); }
  std::uint8_t* tiles(TensorId id) const { return at<std::uint8_t>(addresses.tensors, id); }

 private:
  template <typename T>
  static T* at(const std::vector<std::uint64_t>& list, std::int32_t id) {
    return id == kNone ? nullptr : reinterpret_cast<T*>(list[id]);
  }
};

// A profile times each operation, so there they get launches of their own. The bits are the same.
enum class Merging : std::uint8_t { kAcrossOperations, kWithinOperations };

std::vector<Launch> lower(const LoadedProgram& loaded, Bucket bucket, Merging merging);

// What run_state_commands copies within.
std::vector<Pool> pools(const LoadedProgram& loaded);

KernelName weight_kernel(const std::string& stem, QuantType type);

}  // namespace diemux::kernels::cuda
