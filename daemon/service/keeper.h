#pragma once

// Does a Lifecycle's tasks on real files and dies. For one thread.

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "daemon/config/config.h"
#include "daemon/engine/scheduler.h"
#include "daemon/launch/session.h"
#include "daemon/pipeline/deployment.h"
#include "daemon/service/lifecycle.h"

namespace diemux::service {

class Keeper {
 public:
  Keeper(launch::Session& session, const config::Model& settings)
      : session_(session), settings_(settings) {}

  // Takes over an earlier server's workers. Returns the stages that hold their weights.
  DieSet inherit(pipeline::KeptModel kept);
  // False if the inherited weights are of another file.
  bool open(const hub::OnProgress& on_progress, bool may_download);
  // Throws split::PlanError if there is no room.
  split::Plan make_plan(const rig::Roster& roster, std::span<const std::uint32_t> busy_dies,
                        bool may_borrow, const DieBytes& neighbours = {}) const;
  // Whether it would fit, or have more context, if the `borrowers` among the busy dies were free.
  bool misses(DieSet borrowers, const rig::Roster& roster, std::span<const std::uint32_t> busy_dies,
              const DieBytes& neighbours) const;
  // The dies that it could use, if it had the rig to itself; none if it would not fit even so.
  DieSet wanted_dies(const rig::Roster& roster) const;
  std::vector<Berth> berths_of(const split::Plan& plan) const;
  void load(const split::Plan& plan, const hub::OnProgress& on_progress);
  void retire(std::uint32_t stage);
  void release();

  // Once it is open.
  const arch::Model& model() const { return model_.value(); }
  // Once it is loaded.
  const pipeline::Deployment& deployment() const { return deployment_.value(); }
  engine::SchedulerSettings scheduler_settings(const split::Plan& plan) const;

 private:
  void deploy(const split::Plan& plan, std::unique_ptr<rig::Group> group);

  launch::Session& session_;
  const config::Model& settings_;
  std::optional<pipeline::KeptModel> kept_;
  std::optional<arch::Model> model_;
  std::optional<pipeline::Deployment> deployment_;
};

}  // namespace diemux::service
