#pragma once

// A model's weights on its dies. It outlasts the loss of any of them, and a DiePipeline runs steps
// on it in between.

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "daemon/pipeline/loader.h"
#include "daemon/pipeline/manifest.h"
#include "daemon/rig/group.h"
#include "kernels/ops/ring.h"
#include "model/arch/model.h"
#include "model/split/plan.h"

namespace diemux::pipeline {

inline constexpr std::uint32_t kMaxDepth = 64;

struct PipelineOptions {
  // The most steps in flight, up to kMaxDepth; 0 is one more than there are dies.
  std::uint32_t depth = 0;
  bool has_logits = false;
  bool graphs = true;
  std::string name;  // If not empty, a later server finds the model under it: see manifest.h.
};

// The bytes on disk are no longer those of the model that was opened.
class FileChanged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Deployment {
 public:
  // Starts the plan's workers, unless a `kept` group has them, by the same plan and options.
  // Destruction retires them and frees the dies.
  Deployment(rig::Rig& rig, const arch::Model& model, const split::Plan& plan,
             const PipelineOptions& options, std::unique_ptr<rig::Group> kept = nullptr);
  Deployment(const Deployment&) = delete;
  Deployment& operator=(const Deployment&) = delete;
  ~Deployment();

  // Makes it ready for a new DiePipeline. Place i, if it is new or retired, is loaded on dies[i].
  // The others keep their weights, and finish their steps unread: what their pages and states hold
  // means nothing any more. If this throws, retire the places that it was loading.
  void load(std::span<const std::uint32_t> dies, const OnLoadProgress& on_progress);
  // The same, on the plan's dies.
  void load(const OnLoadProgress& on_progress = {}) { load(plan_.die_ids(), on_progress); }
  // Ends one die's worker. May throw as rig::Group::retire() does.
  void retire(std::uint32_t die);

  rig::Group& group() const { return *group_; }
  const arch::Model& model() const { return model_; }
  const kernels::RingShape& shape() const { return shape_; }
  const arch::Stage& stage(std::uint32_t index) const { return stages_[index]; }
  std::uint64_t allocated_bytes(std::uint32_t die) const { return manifest_.allocated_bytes[die]; }
  // A die that takes longer than this over one step has hung.
  protocol::Duration patience(std::uint32_t die, kernels::RowKind kind) const {
    return patience_[die].at(static_cast<std::size_t>(kind));
  }
  // The first step after load() has the next number.
  std::uint32_t last_step() const { return manifest_.last_step; }

 private:
  void link_peers();
  void settle(std::uint32_t die, const std::function<void()>& poll);
  void pass_old_step_numbers();
  void allocate(std::span<const std::uint32_t> stages, const std::function<void()>& poll);
  void upload(std::span<const std::uint32_t> stages, const OnLoadProgress& on_progress);

  arch::Model model_;
  split::Plan plan_;
  PipelineOptions options_;
  std::vector<arch::Stage> stages_;
  kernels::RingShape shape_;
  kernels::RingLayout layout_;
  bool is_untouched_;  // Its workers are those that it started, and have had no call.
  std::unique_ptr<rig::Group> group_;
  Manifest& manifest_;
  std::vector<std::array<protocol::Duration, 2>> patience_;
};

}  // namespace diemux::pipeline
