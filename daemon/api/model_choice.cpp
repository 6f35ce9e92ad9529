#include "daemon/api/model_choice.h"

#include <fmt/format.h>

#include "daemon/api/error.h"
#include "daemon/api/fields.h"

namespace diemux::api {

using service::ModelState;

namespace {

// Ollama's clients add it to a name without a tag.
constexpr std::string_view kDefaultTag = ":latest";

service::Card card_of(const service::ServedModel& model, const service::ModelStatus& status) {
  return {model.settings().name, model.created(), /*is_resident=*/true,
          status.plan.capacity.context, status.description};
}

}  // namespace

service::Lobby::Entry require_entry(const service::Fleet& fleet, const std::string& name) {
  const service::Lobby& lobby = fleet.lobby();
  if (!lobby.find(name)) fleet.look_for_models();
  std::optional<service::Lobby::Entry> entry = lobby.find(name);
  if (!entry && name.ends_with(kDefaultTag)) {
    entry = lobby.find(name.substr(0, name.size() - kDefaultTag.size()));
  }
  if (!entry) entry = lobby.choose(name);
  if (entry) return *entry;
  std::vector<std::string> names;
  for (const service::Lobby::Entry& other : lobby.entries()) names.push_back(other.card.name);
  if (names.empty()) throw UnknownModel("no model is loaded; see `diemux load`");
  throw UnknownModel(fmt::format("there is no model {}. Ask for one of: {}", excerpt(name),
                                 fmt::join(names, ", ")));
}

std::shared_ptr<service::ServedModel> require_model(const service::Fleet& fleet,
                                                    const std::string& name) {
  if (auto model = fleet.find(name)) return model;
  throw UnknownModel(name + " has been unloaded");
}

bool takes_requests(const service::ModelStatus& status) {
  // Until it has served, its context is not settled.
  return status.state == ModelState::kReady ||
         (status.state == ModelState::kRecovering && status.has_served);
}

service::ModelStatus require_open(const service::ServedModel& model) {
  service::ModelStatus status = model.status();
  if (takes_requests(status)) return status;
  const std::string& name = model.settings().name;
  if (status.state == ModelState::kFailed) {
    throw Error(503, fmt::format("{} has failed: {}", name, status.failure), "", "model_failed");
  }
  throw Error(503, fmt::format("{} is {}", name, name_of(status.state)), "",
              fmt::format("model_{}", name_of(status.state)));
}

std::vector<service::Card> cards_of(const service::Fleet& fleet) {
  fleet.look_for_models();
  std::vector<service::Card> cards;
  for (const service::Lobby::Entry& entry : fleet.lobby().entries()) {
    if (entry.is_out || entry.is_called) {
      cards.push_back(entry.card);
    } else if (const auto model = fleet.find(entry.card.name)) {
      const service::ModelStatus status = model->status();
      if (takes_requests(status)) cards.push_back(card_of(*model, status));
    }
  }
  return cards;
}

service::Card require_card(const service::Fleet& fleet, const std::string& name) {
  const service::Lobby::Entry entry = require_entry(fleet, name);
  if (entry.is_out || entry.is_called) return entry.card;
  const auto model = require_model(fleet, entry.card.name);
  return card_of(*model, require_open(*model));
}

}  // namespace diemux::api
