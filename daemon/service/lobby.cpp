#include "daemon/service/lobby.h"

#include <algorithm>
#include <utility>

#include "daemon/protocol/clock.h"

namespace diemux::service {

using protocol::Clock;

const Lobby::Model* Lobby::look_up(const std::string& name) const {
  const Model* next_best = nullptr;
  for (const Model& model : models_) {
    const config::Model& settings = *model.settings;
    if (settings.name == name) return &model;
    if (next_best == nullptr && settings.answers_to(name)) next_best = &model;
  }
  return next_best;
}

Lobby::Model* Lobby::named(const std::string& name) {
  const auto found = std::ranges::find(models_, name, [](const Model& m) { return m.card.name; });
  return found == models_.end() ? nullptr : &*found;
}

Lobby::Entry Lobby::entry_of(const Model& model) const {
  const std::string& name = model.settings->name;
  return {model.settings,     model.origin,          model.card,
          rota_.is_out(name), rota_.is_called(name), rota_.waiting_for(name)};
}

std::optional<Lobby::Entry> Lobby::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const Model* model = look_up(name);
  return model != nullptr ? std::optional(entry_of(*model)) : std::nullopt;
}

std::optional<Lobby::Entry> Lobby::choose(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  if (const Model* model = look_up(name)) return entry_of(*model);
  const bool has_others =
      established_.size() > 1 || std::ranges::count(models_, Origin::kFound, &Model::origin) > 0;
  if (!name.empty() && has_others) return std::nullopt;
  const auto is_established = [this](const Model& model) {
    return established_.contains(model.card.name);
  };
  const bool takes_newcomer =
      established_.empty() || (name.empty() && std::ranges::none_of(models_, is_established));
  const Model* only = nullptr;
  for (const Model& model : models_) {
    const bool counts = takes_newcomer ? model.origin == Origin::kLoaded : is_established(model);
    if (counts && std::exchange(only, &model) != nullptr) return std::nullopt;
  }
  return only != nullptr ? std::optional(entry_of(*only)) : std::nullopt;
}

std::vector<Lobby::Entry> Lobby::entries() const {
  const std::lock_guard lock(mutex_);
  std::vector<Entry> all;
  for (const Model& model : models_) all.push_back(entry_of(model));
  return all;
}

Lobby::Pass Lobby::enter(const std::string& name) {
  const std::lock_guard lock(mutex_);
  return rota_.enter(name) ? pass_for(name) : nullptr;
}

Lobby::Pass Lobby::pass_for(const std::string& name) {
  return {this, [self = shared_from_this(), name, serial = named(name)->serial](void*) {
            const std::lock_guard lock(self->mutex_);
            const Model* model = self->named(name);
            if (model != nullptr && model->serial == serial) self->rota_.leave(name, Clock::now());
          }};
}

void Lobby::offer_found(const std::vector<config::Model>& found) {
  const std::lock_guard lock(mutex_);
  std::erase_if(models_, [&](const Model& model) {
    const std::string& name = model.card.name;
    const bool is_gone = model.origin == Origin::kFound && rota_.is_out(name) &&
                         rota_.waiting_for(name) == 0 &&
                         std::ranges::count(found, name, &config::Model::name) == 0;
    if (is_gone) rota_.remove(name);
    return is_gone;
  });
  for (const config::Model& settings : found) {
    if (barred_.contains(settings.name) || barred_.contains(settings.options.model) ||
        look_up(settings.name) != nullptr || look_up(settings.options.model) != nullptr) {
      continue;
    }
    append(settings, Origin::kFound);
    rota_.add_cold(settings.name);
  }
}

void Lobby::append(const config::Model& settings, Origin origin) {
  models_.push_back({std::make_shared<const config::Model>(settings),
                     origin,
                     {.name = settings.name, .created = std::time(nullptr)},
                     ++last_serial_});
}

std::optional<Rota::Waiter> Lobby::wait(const std::string& name, OnTurn on_turn) {
  const std::lock_guard lock(mutex_);
  if (named(name) == nullptr) return std::nullopt;
  const Rota::Waiter waiter = rota_.wait(name);
  waiters_[waiter] = std::move(on_turn);
  return waiter;
}

void Lobby::stop_waiting(Rota::Waiter waiter) {
  waiters_.erase(waiter);
  const std::lock_guard lock(mutex_);
  rota_.stop_waiting(waiter);
}

void Lobby::dismiss_waiters() {
  while (!waiters_.empty()) call(waiters_.begin()->first, nullptr);
}

void Lobby::call(Rota::Waiter waiter, Pass pass) {
  const OnTurn on_turn = std::move(waiters_.at(waiter));
  stop_waiting(waiter);
  on_turn(std::move(pass));
}

void Lobby::add(const config::Model& settings, Origin origin, bool is_resident) {
  const std::lock_guard lock(mutex_);
  if (Model* known = named(settings.name)) {
    known->settings = std::make_shared<const config::Model>(settings);
    known->origin = origin;
  } else {
    append(settings, origin);
  }
  barred_.erase(settings.name);
  barred_.erase(settings.options.model);
  is_resident ? rota_.add_resident(settings.name, Clock::now()) : rota_.add_cold(settings.name);
}

void Lobby::bar(const std::string& name) {
  std::unique_lock lock(mutex_);
  barred_.insert(name);
  // Or its file would be found again under another name.
  if (const Model* model = named(name)) barred_.insert(model->settings->options.model);
  std::erase_if(models_, [&](const Model& model) { return model.card.name == name; });
  const std::set<Rota::Waiter> waiters = rota_.remove(name);
  lock.unlock();
  for (const Rota::Waiter waiter : waiters) call(waiter, nullptr);
}

std::set<std::string> Lobby::barred() const {
  const std::lock_guard lock(mutex_);
  return barred_;
}

void Lobby::note_served(const std::string& name) {
  const std::lock_guard lock(mutex_);
  established_.insert(name);
}

void Lobby::remember(const Card& card) {
  const std::lock_guard lock(mutex_);
  if (Model* model = named(card.name)) model->card = card;
}

bool Lobby::is_calm() const {
  const std::lock_guard lock(mutex_);
  return rota_.is_calm();
}

Rota::Orders Lobby::decide(const std::map<std::string, Sighting>& seen) {
  std::vector<std::pair<Rota::Waiter, Pass>> admitted;
  std::unique_lock lock(mutex_);
  Rota::Orders orders = rota_.decide(seen, Clock::now());
  for (const auto& [name, waiter] : orders.admit) admitted.emplace_back(waiter, pass_for(name));
  lock.unlock();
  for (auto& [waiter, pass] : admitted) call(waiter, std::move(pass));
  return orders;
}

}  // namespace diemux::service
