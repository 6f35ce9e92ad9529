#include "daemon/service/fleet.h"

#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace diemux::service {
namespace {

constexpr std::chrono::milliseconds kPlanningPoll{20};

bool is_called(const config::Model& model, const std::string& name) {
  return model.name == name || model.options.model == name;
}

bool has_yet_to_plan(const std::weak_ptr<ServedModel>& weak) {
  const std::shared_ptr<ServedModel> model = weak.lock();
  if (!model) return false;
  const ModelStatus status = model->status();
  return status.state == ModelState::kLoading && status.plan.stages.empty();
}

}  // namespace

const char* name_of(Health health) {
  constexpr std::array kNames = {"ok", "degraded", "loading", "unavailable", "stopping"};
  return kNames.at(static_cast<std::size_t>(health));
}

Fleet::Fleet(launch::Session& session, const config::Config& config)
    : session_(session), config_(config), doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!doorbell_) posix::throw_errno("eventfd");
  // Models that name their dies choose first, so that no other takes those.
  std::vector<config::Model> models = config.models;
  std::stable_partition(models.begin(), models.end(),
                        [](const config::Model& model) { return !model.options.die_ids.empty(); });
  for (config::Model& model : models) start(std::move(model), /*at_start=*/true);
}

Fleet::~Fleet() {
  unload_all(kStopReason);
  for (const auto& model : models()) model->join();
  poll();
}

void Fleet::poll() {
  eventfd_t ignored = 0;
  eventfd_read(doorbell_.get(), &ignored);
  for (const auto& model : models()) {
    // Read first: once the model is over, all its events are there to be delivered.
    const bool is_over = model->is_over();
    model->poll();
    if (!is_over) continue;
    model->join();
    if (model->status().state != ModelState::kUnloading) continue;
    spdlog::info("{} is unloaded", model->settings().name);
    const std::lock_guard lock(mutex_);
    std::erase(models_, model);
  }
}

void Fleet::load(config::Model settings) {
  const std::string& source = settings.options.model;
  if (configured(source) == nullptr && hub::is_hub_name(source)) {
    throw Refusal(
        "a running daemon loads only files from its model_folders, and configured models");
  }
  if (configured(source) == nullptr && config_.model_folders.empty()) {
    throw Refusal("the daemon has no model folders: set model_folders, or --model-folder");
  }
  for (const auto& other : models()) {
    if (other->settings().name != settings.name) continue;
    if (!other->is_over()) {
      throw Refusal(fmt::format("a model named {} is {} already: unload it, or give another name",
                                settings.name, name_of(other->status().state)));
    }
    other->unload("the model was replaced");
  }
  poll();
  start(std::move(settings), /*at_start=*/false);
}

void Fleet::unload_all(const std::string& reason) {
  for (const auto& model : models()) model->unload(reason);
}

std::vector<std::shared_ptr<ServedModel>> Fleet::models() const {
  const std::lock_guard lock(mutex_);
  return models_;
}

std::shared_ptr<ServedModel> Fleet::find(const std::string& name) const {
  std::shared_ptr<ServedModel> by_source;
  for (const auto& model : models()) {
    if (model->settings().name == name) return model;
    if (!by_source && is_called(model->settings(), name)) by_source = model;
  }
  return by_source;
}

std::shared_ptr<ServedModel> Fleet::choose(const std::string& name) const {
  if (std::shared_ptr<ServedModel> model = find(name)) return model;
  const std::lock_guard lock(mutex_);
  return models_.size() == 1 && (name.empty() || names_ever_.size() == 1) ? models_[0] : nullptr;
}

const config::Model* Fleet::configured(const std::string& name) const {
  for (const config::Model& model : config_.models) {
    if (is_called(model, name)) return &model;
  }
  return nullptr;
}

Health Fleet::health() const {
  if (is_stopping_) return Health::kStopping;
  std::set<ModelState> states;
  for (const auto& model : models()) states.insert(model->status().state);
  // A model that is added later does not take the daemon out of service.
  for (const auto& weak : first_models_) {
    const std::shared_ptr<ServedModel> model = weak.lock();
    if (model && model->status().state == ModelState::kLoading) return Health::kLoading;
  }
  if (states.contains(ModelState::kReady)) {
    return states.contains(ModelState::kFailed) ? Health::kDegraded : Health::kOk;
  }
  return states.contains(ModelState::kLoading) ? Health::kLoading : Health::kUnavailable;
}

std::string Fleet::start_failure() const {
  std::string failure;
  for (const auto& weak : first_models_) {
    const std::shared_ptr<ServedModel> model = weak.lock();
    if (!model || !model->is_over()) return "";
    const ModelStatus status = model->status();
    if (status.state != ModelState::kFailed || status.has_served) return "";
    if (failure.empty()) failure = status.failure;
  }
  return failure;
}

void Fleet::start(config::Model settings, bool at_start) {
  ServedModel::Host host{.session = session_, .doorbell = doorbell_.get()};
  host.open = [this, source = settings.options.model](const hub::OnProgress& on_progress) {
    return open(source, on_progress);
  };
  // The configured models choose in order, so that each gets the same dies at every start.
  auto earlier = at_start ? first_models_ : std::vector<std::weak_ptr<ServedModel>>();
  host.place = [this, earlier = std::move(earlier)](const auto& check, const auto& plan) {
    while (std::any_of(earlier.begin(), earlier.end(), has_yet_to_plan)) {
      check();
      std::this_thread::sleep_for(kPlanningPoll);
    }
    const std::lock_guard lock(planning_mutex_);
    plan(busy_dies());
  };

  const std::lock_guard lock(mutex_);
  names_ever_.insert(settings.name);
  models_.push_back(std::make_shared<ServedModel>(std::move(settings), std::move(host)));
  if (at_start) first_models_.push_back(models_.back());
}

// The owner decides what may be opened. This only finds the folder that a bare name is in.
arch::Model Fleet::open(const std::string& source, const hub::OnProgress& on_progress) const {
  if (configured(source) != nullptr || source.starts_with('/')) {
    return session_.open_model(source, on_progress);
  }
  for (const std::string& folder : config_.model_folders) {
    try {
      rig().open_model_file(folder + "/" + source);
    } catch (const std::exception&) {
      continue;
    }
    return session_.open_model(folder + "/" + source, on_progress);
  }
  throw Refusal(fmt::format("no model folder has a GGUF file named {}", source));
}

std::vector<std::uint32_t> Fleet::busy_dies() const {
  std::vector<std::uint32_t> dies;
  for (const auto& model : models()) {
    for (const plan::Placement& stage : model->status().plan.stages) dies.push_back(stage.die.id);
  }
  return dies;
}

}  // namespace diemux::service
