#include "daemon/api/assignment.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "daemon/api/error.h"

namespace diemux::api {

Assignment assign(Route route, const std::string& body, const service::Fleet& fleet) {
  const Json json = parse_body(body);
  const Fields fields(json);
  const auto model = require_model(fleet, fields.text("model").value_or(""));
  const service::ModelStatus status = require_ready(*model);
  const ModelTraits traits{.language = model->language(),
                           .vocabulary = status.vocabulary,
                           .context = status.plan.capacity.context,
                           .sampling = status.sampling};
  return {model, read_job(route, fields, traits)};
}

service::ModelStatus require_ready(const service::ServedModel& model) {
  service::ModelStatus status = model.status();
  if (status.state == service::ModelState::kReady) return status;
  const std::string& name = model.settings().name;
  if (status.state == service::ModelState::kFailed) {
    throw Error(503, fmt::format("{} has failed: {}", name, status.failure), "", "model_failed");
  }
  throw Error(503, fmt::format("{} is {}", name, name_of(status.state)), "",
              fmt::format("model_{}", name_of(status.state)));
}

std::shared_ptr<service::ServedModel> require_model(const service::Fleet& fleet,
                                                    const std::string& name) {
  if (auto model = fleet.choose(name)) return model;
  std::vector<std::string> names;
  for (const auto& model : fleet.models()) names.push_back(model->settings().name);
  throw Error(404,
              names.empty() ? "no model is loaded; see `diemux load`"
                            : fmt::format("there is no model {}. Set `model` to one of: {}",
                                          excerpt(name), fmt::join(names, ", ")),
              "model", "model_not_found");
}

}  // namespace diemux::api
