#include "daemon/service/served_model.h"

#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include <array>
#include <utility>

#include "daemon/engine/drive.h"
#include "model/arch/recommended_sampling.h"

namespace diemux::service {

const char* name_of(ModelState state) {
  constexpr std::array kNames = {"loading", "ready", "failed", "unloading"};
  return kNames.at(static_cast<std::size_t>(state));
}

ServedModel::ServedModel(config::Model settings, Host host)
    : settings_(std::move(settings)), host_(std::move(host)), thread_([this] { live(); }) {}

void ServedModel::join() {
  if (thread_.joinable()) thread_.join();
}

ModelStatus ServedModel::status() const {
  const std::lock_guard lock(mutex_);
  ModelStatus status = status_;
  if (engine_) {
    const engine::EngineStatus engine = engine_->status();
    status.counts = engine.counts;
    // Clients hear of a failure from the engine, before this model's thread does.
    if (status.state == ModelState::kReady && !engine.failure.empty()) {
      status.state = ModelState::kFailed;
      status.failure = engine.failure;
    }
  }
  if (pipeline_ != nullptr) status.dies = pipeline_->counters();
  return status;
}

void ServedModel::unload(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  status_.state = ModelState::kUnloading;
  if (engine_) engine_->halt(reason);
  eventfd_write(host_.doorbell, 1);
}

engine::RequestId ServedModel::submit(engine::Request request, Listener listener) {
  request.id = ++last_id_;
  listeners_[last_id_] = std::move(listener);
  engine_->submit(std::move(request));
  return last_id_;
}

void ServedModel::poll() {
  if (last_id_ == 0) return;
  engine_->take_events(events_);
  for (const engine::Event& event : events_) {
    const auto found = listeners_.find(event.id);
    if (found == listeners_.end()) continue;
    found->second(event);
    using Kind = engine::Event::Kind;
    if (event.kind == Kind::kEnd || event.kind == Kind::kQueueFull) listeners_.erase(found);
  }
}

void ServedModel::live() {
  std::string failure;
  try {
    load_and_serve();
  } catch (const std::exception& error) {
    failure = error.what();
  }
  const std::lock_guard lock(mutex_);
  if (status_.state == ModelState::kLoading) {
    status_.state = ModelState::kFailed;
    status_.failure = failure;
  }
  if (status_.state == ModelState::kFailed) {
    spdlog::error("{} has failed: {}", settings_.name, status_.failure);
  }
  status_.plan.stages.clear();
  is_over_ = true;
  eventfd_write(host_.doorbell, 1);
}

void ServedModel::load_and_serve() {
  const hub::OnProgress show = hub::progress_on_stderr();
  const hub::OnProgress on_progress = [&](const hub::Progress& progress) {
    report(progress);
    show(progress);
  };
  const arch::Model model = host_.open(on_progress);
  language_ = std::make_unique<Language>(model.file(), settings_.chat_template);
  if (!language_->chat) spdlog::warn("{}: {}", settings_.name, language_->why_no_chat);

  plan::Plan plan;
  host_.place([this] { report({"waiting for earlier models to choose their dies"}); },
              [&](std::span<const std::uint32_t> busy_dies) {
                plan = make_plan(model, busy_dies);
                const std::lock_guard lock(mutex_);
                status_.plan = plan;
                status_.vocabulary = model.facts().vocabulary;
                status_.sampling =
                    settings_.sampling.over(arch::recommended_sampling(model.file().metadata()));
              });
  launch::announce(host_.session.rig().info(), plan);

  pipeline::DiePipeline pipeline(
      host_.session.rig(), model, plan,
      {.depth = engine::depth_for(plan.stages.size()),
       .on_progress = [&](std::uint64_t done_bytes, std::uint64_t total_bytes) {
         on_progress({"loading " + settings_.name, done_bytes, total_bytes});
       }});
  serve(pipeline, plan, model.facts().recurrent);
}

plan::Plan ServedModel::make_plan(const arch::Model& model,
                                  std::span<const std::uint32_t> busy_dies) const {
  plan::Request request =
      launch::plan_request(host_.session.rig().info(), settings_.options, busy_dies);
  request.sequences =
      settings_.parallel.value_or(plan::default_sequences(request.die_count.value_or(1)));
  request.snapshots = settings_.snapshots;
  return plan::make_plan(model, request);
}

void ServedModel::serve(pipeline::DiePipeline& pipeline, const plan::Plan& plan, bool recurrent) {
  engine::SchedulerSettings limits =
      engine::settings_for(pipeline.shape(), host_.session.rig().info().overlap);
  limits.max_waiting = settings_.queue;
  // Pages are shared out as they are needed, but each running request has a state to itself.
  limits.max_running =
      recurrent ? plan.sequences
                : settings_.parallel.value_or(plan::default_sequences(plan.stages.size()));

  std::unique_lock lock(mutex_);
  if (status_.state != ModelState::kLoading) return;
  engine_ = std::make_unique<engine::Engine>(pipeline, limits, host_.doorbell);
  pipeline_ = &pipeline;
  status_.state = ModelState::kReady;
  status_.has_served = true;
  lock.unlock();
  spdlog::info("{} is ready", settings_.name);

  engine_->run();

  lock.lock();
  pipeline_ = nullptr;
  if (status_.state == ModelState::kReady) {
    status_.state = ModelState::kFailed;
    status_.failure = engine_->status().failure;
  }
}

void ServedModel::report(const hub::Progress& progress) {
  const std::lock_guard lock(mutex_);
  if (status_.state == ModelState::kUnloading) throw std::runtime_error("loading was cancelled");
  status_.progress = progress;
}

}  // namespace diemux::service
