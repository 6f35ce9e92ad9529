#pragma once

// From a --model argument to a model on dies:
//
//   const arch::Model model = session.open_model(options.model);
//   split::PlanRequest request = plan_request(session.rig().info(), options);
//   const split::Plan plan = split::make_plan(model, request);
//   pipeline::Deployment deployment(session.rig(), model, plan, {});
//   deployment.load();
//   pipeline::DiePipeline pipeline(deployment);

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/launch/model_options.h"
#include "daemon/rig/rig.h"
#include "model/arch/model.h"
#include "model/hub/pull.h"

namespace diemux::launch {

// What a command has while it runs as the server. Any thread may use it.
class Session {
 public:
  Session(rig::Rig& rig, std::optional<gguf::Folder> cache, std::vector<std::string> granted_models,
          std::vector<std::string> model_folders)
      : rig_(rig),
        cache_(std::move(cache)),
        granted_models_(std::move(granted_models)),
        model_folders_(std::move(model_folders)) {}

  rig::Rig& rig() const { return rig_; }
  const std::optional<gguf::Folder>& cache() const { return cache_; }

  // One of the granted models, or a file in a granted folder, by its whole path or from that
  // folder. A hub name is pulled first if it was granted, and must be in the cache otherwise.
  std::shared_ptr<const gguf::File> open_file(
      const std::string& name, const hub::OnProgress& on_progress = hub::progress_on_stderr(),
      bool may_download = true) const;
  arch::Model open_model(const std::string& name,
                         const hub::OnProgress& on_progress = hub::progress_on_stderr()) const;
  // With the drafter that the options call for.
  arch::Model open_model(const ModelOptions& options,
                         const hub::OnProgress& on_progress = hub::progress_on_stderr(),
                         bool may_download = true) const;
  // The separate MTP head that was pulled with a hub name, or null. Open the model first.
  std::shared_ptr<const gguf::File> open_head(const std::string& name) const;

 private:
  bool is_granted(const std::string& name) const;
  std::string find_file(const std::string& name) const;

  rig::Rig& rig_;
  std::optional<gguf::Folder> cache_;
  std::vector<std::string> granted_models_;
  std::vector<std::string> model_folders_;
};

}  // namespace diemux::launch
