#include "daemon/service/keeper.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "daemon/engine/drive.h"
#include "daemon/launch/drafting.h"
#include "model/split/vacancies.h"

namespace diemux::service {

using rig::Roster;

// A die's free memory allows for one CUDA context. This is assumed for a second.
constexpr std::uint64_t kContextBytes = std::uint64_t{200} << 20;

DieSet Keeper::inherit(pipeline::KeptModel kept) {
  DieSet loaded;
  const pipeline::Manifest& manifest = pipeline::Manifest::of(*kept.group);
  for (std::uint32_t stage = 0; stage < kept.group->size(); ++stage) {
    loaded[stage] = manifest.is_loaded.at(stage);
  }
  kept_ = std::move(kept);
  return loaded;
}

bool Keeper::open(const hub::OnProgress& on_progress, bool may_download) {
  model_ = session_.open_model(settings_.options, on_progress, may_download);
  if (!kept_) return true;
  if (kept_->fingerprint != model().fingerprint()) {
    spdlog::warn("the file of {} has changed, so it is loaded again", settings_.name);
    return false;
  }
  spdlog::info("{} is still on its dies", settings_.name);
  deploy(kept_->plan, std::move(kept_->group));
  return true;
}

split::Plan Keeper::make_plan(const Roster& roster, std::span<const std::uint32_t> busy_dies,
                              bool may_borrow, const DieBytes& neighbours) const {
  rig::RigInfo rig = session_.rig().info();
  rig.unusable.clear();
  for (const rig::RigDie& die : rig.dies) {
    const Roster::State state = roster[die.index].state;
    if (state == Roster::State::kUsable) continue;
    rig.unusable[die.index] = state == Roster::State::kDisabled ? "disabled" : "set aside";
  }
  split::PlanRequest request = launch::plan_request(rig, settings_.options, busy_dies);
  for (split::Candidate& die : request.dies) {
    die.free_bytes -= std::min(die.free_bytes, neighbours.at(die.id));
  }
  request.sequences =
      settings_.parallel.value_or(split::default_sequences(request.die_count.value_or(1)));
  request.snapshots = settings_.snapshots;
  request.takes_spare_dies = may_borrow && launch::gains_from_dies(rig);
  return split::choose_plan(model(), request);
}

bool Keeper::misses(DieSet borrowers, const Roster& roster,
                    std::span<const std::uint32_t> busy_dies, const DieBytes& neighbours) const {
  const auto context_beside = [&](std::span<const std::uint32_t> busy) -> std::uint32_t {
    try {
      return make_plan(roster, busy, false, neighbours).capacity.context;
    } catch (const split::PlanError&) {
      return 0;
    }
  };
  std::vector<std::uint32_t> others(busy_dies.begin(), busy_dies.end());
  std::erase_if(others, [&](std::uint32_t die) { return borrowers[die]; });
  return context_beside(others) > context_beside(busy_dies);
}

DieSet Keeper::wanted_dies(const Roster& roster) const {
  DieSet dies;
  try {
    for (const std::uint32_t die : make_plan(roster, {}, false).die_ids()) dies.set(die);
  } catch (const split::PlanError&) {
    return {};
  }
  return settings_.options.die_ids.empty() ? dies.set() : dies;
}

std::vector<Berth> Keeper::berths_of(const split::Plan& plan) const {
  rig::RigInfo whole_rig = session_.rig().info();
  whole_rig.unusable.clear();
  const split::PlanRequest request = launch::plan_request(whole_rig, settings_.options);
  const std::uint64_t overhead =
      whole_rig.backend == rig::Backend::kCpu ? 0 : request.reserve_bytes + kContextBytes;
  std::vector<Berth> berths;
  for (const split::Placement& stage : plan.placements) {
    Berth& berth = berths.emplace_back(
        Berth{.die = stage.die.id, .bytes = stage.footprint.total() + overhead});
    if (plan.division.has_peers) continue;  // Only its own card will do.
    for (const std::uint32_t die : split::stand_ins_for(stage, request)) berth.stand_ins.set(die);
  }
  return berths;
}

void Keeper::deploy(const split::Plan& plan, std::unique_ptr<rig::Group> group) {
  const pipeline::PipelineOptions options{.depth = engine::depth_for(plan.stage_count()),
                                          .name = settings_.name};
  deployment_.emplace(session_.rig(), model(), plan, options, std::move(group));
}

void Keeper::load(const split::Plan& plan, const hub::OnProgress& on_progress) {
  if (!deployment_) {
    launch::announce(session_.rig().info(), plan);
    launch::announce_drafters(model(), plan, settings_.options);
    deploy(plan, nullptr);
  }
  deployment_.value().load(plan.die_ids(), [&](std::uint64_t done, std::uint64_t total) {
    on_progress({"loading " + settings_.name, done, total});
  });
}

void Keeper::retire(std::uint32_t stage) {
  if (deployment_) deployment_->retire(stage);
}

void Keeper::release() {
  kept_.reset();
  deployment_.reset();
}

engine::SchedulerSettings Keeper::scheduler_settings(const split::Plan& plan) const {
  engine::SchedulerSettings limits = launch::scheduler_settings(deployment(), settings_.options);
  limits.max_waiting = settings_.queue;
  // Pages are shared out as they are needed, but each running request has a state to itself.
  limits.max_running =
      plan.capacity.states > 0
          ? plan.sequences
          : settings_.parallel.value_or(split::default_sequences(plan.stage_count()));
  return limits;
}

}  // namespace diemux::service
