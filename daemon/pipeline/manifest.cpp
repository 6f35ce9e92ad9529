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
  const auto& [plan_capacity, plan_sequences, plan_snapshots, plan_placements, plan_division,
               plan_has_drafter, plan_frugal_context] = plan;
  protocol::put_text(name, model_name);
  fingerprint = file_fingerprint;
  capacity = plan_capacity;
  sequences = plan_sequences;
  snapshots = plan_snapshots;
  has_drafter = plan_has_drafter;
  division = plan_division;
  frugal_context = plan_frugal_context;
  std::ranges::copy(plan_placements, placements.begin());
  is_described = true;
}

std::vector<KeptModel> take_kept_models(rig::Rig& rig) {
  std::vector<KeptModel> models;
  for (protocol::KeptGroup& kept : rig.take_kept_groups()) {
    auto group = std::make_unique<rig::Group>(rig, std::move(kept));
    const Manifest& manifest = Manifest::of(*group);
    if (!manifest.is_described) continue;
    split::Plan plan{manifest.capacity, manifest.sequences,   manifest.snapshots,     {},
                     manifest.division, manifest.has_drafter, manifest.frugal_context};
    for (std::uint32_t stage = 0; stage < group->size(); ++stage) {
      plan.placements.emplace_back(manifest.placements.at(stage)).die.id = (*group)[stage].index();
    }
    models.push_back({protocol::get_text(manifest.name), std::move(plan), manifest.fingerprint,
                      std::move(group)});
  }
  return models;
}

}  // namespace diemux::pipeline
