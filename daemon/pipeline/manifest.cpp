#include "daemon/pipeline/manifest.h"

#include <algorithm>

#include "daemon/protocol/text.h"

namespace diemux::pipeline {

Manifest& Manifest::of(const rig::Group& group) {
  return *reinterpret_cast<Manifest*>(group.memory().last(kManifestBytes).data());
}

void Manifest::describe(const std::string& model_name, std::uint64_t file_fingerprint,
                        const split::Plan& plan) {
  // Taken apart, so that a field added to the plan cannot be forgotten here.
  const auto& [plan_capacity, plan_sequences, plan_snapshots, plan_stages, plan_has_drafter] = plan;
  protocol::put_text(name, model_name);
  fingerprint = file_fingerprint;
  capacity = plan_capacity;
  sequences = plan_sequences;
  snapshots = plan_snapshots;
  has_drafter = plan_has_drafter;
  std::ranges::copy(plan_stages, stages.begin());
  is_described = true;
}

std::vector<KeptModel> take_kept_models(rig::Rig& rig) {
  std::vector<KeptModel> models;
  for (protocol::KeptGroup& kept : rig.take_kept_groups()) {
    auto group = std::make_unique<rig::Group>(rig, std::move(kept));
    const Manifest& manifest = Manifest::of(*group);
    if (!manifest.is_described) continue;
    split::Plan plan{
        manifest.capacity, manifest.sequences, manifest.snapshots, {}, manifest.has_drafter};
    for (std::uint32_t stage = 0; stage < group->size(); ++stage) {
      plan.stages.emplace_back(manifest.stages.at(stage)).die.id = (*group)[stage].index();
    }
    models.push_back({protocol::get_text(manifest.name), std::move(plan), manifest.fingerprint,
                      std::move(group)});
  }
  return models;
}

}  // namespace diemux::pipeline
