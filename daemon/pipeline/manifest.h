#pragma once

// The last page of a pipeline's shared memory says what its dies hold, so that a server can take
// over from one that was killed, and upload nothing.

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "daemon/rig/group.h"
#include "model/split/plan.h"

namespace diemux::pipeline {

inline constexpr std::uint64_t kManifestBytes = protocol::kPageBytes;

// Starts as zeros. Every server is a fork of one owner, so they agree on this layout.
struct Manifest {
  static Manifest& of(const rig::Group& group);

  // Once the model has first been on its dies whole.
  void describe(const std::string& model_name, std::uint64_t file_fingerprint,
                const split::Plan& plan);

  std::atomic<std::uint32_t> last_step;  // Before those of the latest pipeline.
  std::array<std::atomic<bool>, protocol::kMaxDies> is_loaded;  // By place, like the next.
  std::array<std::uint64_t, protocol::kMaxDies> allocated_bytes;

  std::atomic<bool> is_described;
  std::array<char, 1024> name;
  std::uint64_t fingerprint;
  kernels::Capacity capacity;
  std::uint32_t sequences;
  std::uint32_t snapshots;
  kernels::Division division;
  bool has_drafter;
  std::uint32_t frugal_context;
  std::array<split::Placement, protocol::kMaxDies>
      placements;  // On the dies that they had at first.
};
static_assert(sizeof(Manifest) <= kManifestBytes);

// Destroying it frees its dies.
struct KeptModel {
  std::string name;
  split::Plan plan;
  std::uint64_t fingerprint = 0;  // Of its files.
  std::unique_ptr<rig::Group> group;
};

// Retires the groups whose first load had not finished.
std::vector<KeptModel> take_kept_models(rig::Rig& rig);

}  // namespace diemux::pipeline
