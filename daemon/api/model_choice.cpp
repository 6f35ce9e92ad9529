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

std::shared_ptr<service::ServedModel> require_model(const service::Fleet& fleet,
                                                    const std::string& name) {
  if (auto model = fleet.choose(name)) return model;
  if (name.ends_with(kDefaultTag)) {
    if (auto model = fleet.find(name.substr(0, name.size() - kDefaultTag.size()))) return model;
  }
  std::vector<std::string> names;
  for (const auto& model : fleet.models()) names.push_back(model->settings().name);
  if (names.empty()) throw UnknownModel("no model is loaded; see `diemux load`");
  throw UnknownModel(fmt::format("there is no model {}. Ask for one of: {}", excerpt(name),
                                 fmt::join(names, ", ")));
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
  std::vector<service::Card> cards;
  for (const auto& model : fleet.models()) {
    const service::ModelStatus status = model->status();
    if (takes_requests(status)) cards.push_back(card_of(*model, status));
  }
  return cards;
}

service::Card require_card(const service::Fleet& fleet, const std::string& name) {
  const auto model = require_model(fleet, name);
  return card_of(*model, require_open(*model));
}

}  // namespace diemux::api
