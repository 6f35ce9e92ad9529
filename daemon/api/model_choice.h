#pragma once

// Finds the model that a request is for. For any thread.

#include <memory>
#include <string>
#include <vector>

#include "daemon/service/fleet.h"

namespace diemux::api {

// Throws UnknownModel unless `name` stands for one.
std::shared_ptr<service::ServedModel> require_model(const service::Fleet& fleet,
                                                    const std::string& name);

// A model that recovers does too: they wait in its queue.
bool takes_requests(const service::ModelStatus& status);
// Throws Error unless the model takes requests.
service::ModelStatus require_open(const service::ServedModel& model);

// Of the models that take requests.
std::vector<service::Card> cards_of(const service::Fleet& fleet);
// Throws as the two above that require.
service::Card require_card(const service::Fleet& fleet, const std::string& name);

}  // namespace diemux::api
