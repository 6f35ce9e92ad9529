#include "daemon/service/fleet.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <set>
#include <utility>

#include "daemon/launch/launch.h"
#include "daemon/service/finder.h"
#include "model/hub/ollama.h"

namespace diemux::service {
namespace {

constexpr std::chrono::seconds kTakeoverPatience{2};
constexpr std::chrono::seconds kLookInterval{1};

using rig::Roster;

void refuse_unreachable(const std::string& source, const config::Config& config) {
  const std::vector<std::string> configured = config.sources();
  if (std::ranges::find(configured, source) != configured.end()) return;
  if (hub::is_hub_name(source)) return;
  if (!hub::is_path(source)) {
    throw Refusal(
        "a running daemon loads only configured models, and files from its model_folders or cache");
  }
  if (config.model_folders.empty()) {
    throw Refusal("the daemon has no model folders: set model_folders, or --model-folder");
  }
}

bool is_known_guest(const launch::Session& session, const config::Model& model) {
  try {
    return !session.open_model(model.options, {}, /*may_download=*/false).facts().generates();
  } catch (const std::exception&) {
    return false;  // It is yet to be fetched, or its own load will say what is wrong.
  }
}

}  // namespace

const char* name_of(Health health) {
  constexpr std::array kNames = {"ok",          "degraded", "loading",
                                 "unavailable", "stopping", "recovering"};
  return kNames.at(static_cast<std::size_t>(health));
}

Fleet::Fleet(launch::Session& session, const config::Config& config)
    : commons_(new Commons{.session = session, .config = config}),
      notebook_(session.rig().take_notebook(), commons_->config) {
  std::optional<Notes> inherited = notebook_.read();
  Notes notes = inherited ? std::move(*inherited) : first_notes();
  commons_->residency = Residency(notes.roster);
  std::map<std::string, std::optional<pipeline::KeptModel>> kept;
  for (const std::string& name : notes.barred) lobby_->bar(name);
  for (const config::Model& model : config.models) lobby_->note_served(model.name);
  for (const config::Model& model : notes.models) {
    const bool is_resident = !notes.cold.contains(model.name);
    lobby_->add(model, origin_of(model), is_resident);
    if (is_resident) kept[model.name];
  }
  for (pipeline::KeptModel& model : pipeline::take_kept_models(rig())) {
    if (kept.contains(model.name)) kept[model.name] = std::move(model);
  }
  {
    // No model chooses dies before all the kept ones have claimed theirs.
    const std::lock_guard lock(commons_->mutex);
    for (config::Model& model : notes.models) {
      if (!kept.contains(model.name)) continue;
      std::optional<pipeline::KeptModel>& on_dies = kept[model.name];
      start(std::move(model), Occasion::kStart, std::move(on_dies));
    }
  }
  look_for_models();
  write_notes();
  if (rig().restarts() > 0) await_takeover();
  rig().doorbell().ring();
}

Notes Fleet::first_notes() const {
  Notes notes{.models = commons_->config.models};
  // Models that name their dies choose first, so that no other takes those.
  std::stable_partition(notes.models.begin(), notes.models.end(),
                        [](const config::Model& model) { return !model.options.die_ids.empty(); });
  // Guests choose before all, since another model would leave them no memory.
  if (notes.models.size() > 1) {
    std::ranges::stable_partition(notes.models, [this](const config::Model& model) {
      return model.preload && is_known_guest(commons_->session, model);
    });
  }
  for (const config::Model& model : notes.models) {
    if (!model.preload) notes.cold.insert(model.name);
  }
  for (const auto& [die, why] : rig().info().unusable) {
    notes.roster.set(die, Roster::State::kDisabled);
  }
  return notes;
}

Lobby::Origin Fleet::origin_of(const config::Model& settings) const {
  const config::Model* model = configured(settings.name);
  return model != nullptr && model->name == settings.name ? Lobby::Origin::kConfigured
                                                          : Lobby::Origin::kLoaded;
}

// Clients that connected while there was no server should get an answer, not "loading".
void Fleet::await_takeover() const {
  const protocol::Time deadline = protocol::Clock::now() + kTakeoverPatience;
  while (health() == Health::kLoading && protocol::wait_readable(doorbell(), deadline)) {
    rig().doorbell().answer();
  }
}

Fleet::~Fleet() {
  begin_stop();
  unload_all(kStopReason);
  for (const auto& model : models()) model->join();
  poll();
}

void Fleet::poll() {
  rig().doorbell().answer();
  for (const auto& model : models()) tend(model);
  if (!is_stopping_ && !lobby_->is_calm()) take_turns();
  std::erase_if(dropped_, [](const std::shared_ptr<ServedModel>& model) {
    const bool is_forgotten = model.use_count() == 1;
    model->poll();
    return is_forgotten;
  });
  std::unique_lock lock(commons_->mutex);
  const bool has_news = noted_version_ != commons_->residency.version();
  const bool is_anyone_asking = commons_->residency.is_anyone_asking();
  lock.unlock();
  if (has_news) write_notes();
  if (is_anyone_asking) {
    for (const auto& model : models()) model->heed_residency();
  }
  if (!is_past_start_ && health() != Health::kLoading) {
    is_past_start_ = true;
    rig().report_serving();
  }
  answer_probe();
}

void Fleet::tend(const std::shared_ptr<ServedModel>& model) {
  // Read first: once the model is over, all its events are there to be delivered.
  const bool is_over = model->is_over();
  model->poll();
  if (!is_over) return;
  model->join();
  const bool starts_anew = model->was_overwritten() && !is_stopping_;
  if (!starts_anew && model->status().state != ModelState::kUnloading) return;
  std::unique_lock lock(mutex_);
  std::erase(models_, model);
  lock.unlock();
  dropped_.push_back(model);
  if (starts_anew) {
    spdlog::warn("the file of {} has changed, so it is loaded again", model->settings().name);
    const std::lock_guard commons(commons_->mutex);
    start(model->settings(), Occasion::kOperator);
  } else {
    spdlog::info("{} is unloaded", model->settings().name);
    const std::optional<Lobby::Entry> entry = lobby_->find(model->settings().name);
    if (!is_stopping_ && !(entry && entry->is_out)) lobby_->bar(model->settings().name);
  }
  write_notes();
}

void Fleet::take_turns() {
  std::map<std::string, Sighting> seen;
  std::unique_lock lock(commons_->mutex);
  for (const auto& model : models()) seen[model->settings().name] = model->sighting();
  lock.unlock();
  for (const auto& [name, sighting] : seen) {
    if (sighting.presence == Sighting::Presence::kServing) lobby_->note_served(name);
  }
  const Rota::Orders orders = lobby_->decide(seen);
  for (const std::string& name : orders.evict) {
    const std::shared_ptr<ServedModel> model = find(name);
    const ModelStatus status = model->status();
    lobby_->remember({name, model->created(), /*is_resident=*/false, status.plan.capacity.context,
                      status.description});
    spdlog::info("{} {}", name,
                 status.has_served ? "makes room for another model"
                                   : "has no room now, and waits for a request");
    model->unload("the model has made room for another");
  }
  if (orders.give_up) find(*orders.give_up)->stop_waiting_for_room();
  if (orders.load) {
    spdlog::info("{} is loaded for a request", *orders.load);
    const std::lock_guard commons(commons_->mutex);
    start(*lobby_->find(*orders.load).value().settings, Occasion::kRequest);
  }
  if (orders.load || !orders.evict.empty()) write_notes();
}

// That this runs shows the event loop to be alive. The engines show it by their pings.
void Fleet::answer_probe() {
  const std::uint64_t probes = rig().bulletin().probes;
  if (std::exchange(seen_probes_, probes) == probes) return;
  bool are_alive = true;
  for (const auto& model : models()) are_alive = model->ping() && are_alive;
  // An engine that times each operation waits for whole steps, however long they are.
  if (are_alive || (rig().trace() != nullptr && rig().trace()->operations())) rig().report_pulse();
}

void Fleet::load(config::Model settings) {
  for (const std::string& source : launch::sources_of(settings.options)) {
    refuse_unreachable(source, commons_->config);
  }
  for (const auto& other : models()) {
    if (other->settings().name != settings.name) continue;
    if (!other->is_over()) {
      throw Refusal(fmt::format("a model named {} is {} already: unload it, or give another name",
                                settings.name, name_of(other->status().state)));
    }
    other->unload("the model was replaced");
  }
  if (const std::shared_ptr<ServedModel> replaced = find(settings.name)) tend(replaced);
  lobby_->add(settings, origin_of(settings), /*is_resident=*/true);
  std::unique_lock lock(commons_->mutex);
  start(std::move(settings), Occasion::kOperator);
  lock.unlock();
  write_notes();
}

std::optional<std::string> Fleet::unload(const std::string& name) {
  const std::optional<Lobby::Entry> entry = lobby_->find(name);
  if (!entry) return std::nullopt;
  const std::string& own_name = entry->settings->name;
  if (entry->is_out) {
    lobby_->bar(own_name);
    write_notes();
  } else {
    find(own_name)->unload("the model was unloaded");
  }
  return own_name;
}

void Fleet::begin_stop() {
  is_stopping_ = true;
  lobby_->dismiss_waiters();
}

void Fleet::set_enabled(std::uint32_t die, bool enabled) {
  std::unique_lock lock(commons_->mutex);
  commons_->residency.set_enabled(die, enabled);
  lock.unlock();
  write_notes();
  spdlog::info("die {} was {}", die, enabled ? "enabled" : "disabled");
  for (const auto& model : models()) {
    model->heed_residency();
    if (enabled && model->status().state == ModelState::kFailed) load(model->settings());
  }
}

rig::Roster Fleet::roster() const {
  const std::lock_guard lock(commons_->mutex);
  return commons_->residency.roster();
}

void Fleet::write_notes() {
  std::unique_lock lock(commons_->mutex);
  noted_version_ = commons_->residency.version();
  Notes notes{.barred = lobby_->barred(), .roster = commons_->residency.roster()};
  lock.unlock();
  for (const Lobby::Entry& entry : lobby_->entries()) {
    if (entry.is_out && entry.origin == Lobby::Origin::kFound) continue;
    notes.models.push_back(*entry.settings);
    if (entry.is_out) notes.cold.insert(entry.settings->name);
  }
  notebook_.write(notes);
}

void Fleet::unload_all(const std::string& reason) {
  for (const auto& model : models()) model->unload(reason);
}

std::vector<std::shared_ptr<ServedModel>> Fleet::models() const {
  const std::lock_guard lock(mutex_);
  return models_;
}

std::shared_ptr<ServedModel> Fleet::find(const std::string& name) const {
  for (const auto& model : models()) {
    if (model->settings().name == name) return model;
  }
  return nullptr;
}

void Fleet::look_for_models() const {
  if (!commons_->config.load_unlisted) return;
  std::unique_lock lock(mutex_);
  if (protocol::Clock::now() < next_look_) return;
  lock.unlock();
  lobby_->offer_found(find_models(commons_->config, commons_->session));
  lock.lock();
  next_look_ = protocol::Clock::now() + kLookInterval;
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
  const auto comes_on_request = [](const Lobby::Entry& entry) {
    return entry.is_out || entry.is_called;
  };
  if (states.contains(ModelState::kReady) ||
      std::ranges::any_of(lobby_->entries(), comes_on_request)) {
    const bool ails =
        states.contains(ModelState::kFailed) || states.contains(ModelState::kRecovering);
    return ails ? Health::kDegraded : Health::kOk;
  }
  if (states.contains(ModelState::kRecovering)) return Health::kRecovering;
  return states.contains(ModelState::kLoading) ? Health::kLoading : Health::kUnavailable;
}

std::string Fleet::start_failure() const {
  const auto is_preloaded = [](const config::Model& model) { return model.preload; };
  if (rig().restarts() > 0 || !std::ranges::all_of(commons_->config.models, is_preloaded))
    return "";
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

// The caller holds the commons' mutex.
void Fleet::start(config::Model settings, Occasion occasion,
                  std::optional<pipeline::KeptModel> kept) {
  const std::lock_guard lock(mutex_);
  models_.push_back(
      std::make_shared<ServedModel>(std::move(settings), commons_, occasion, std::move(kept)));
  if (occasion == Occasion::kStart) first_models_.push_back(models_.back());
}

}  // namespace diemux::service
