#pragma once

// Finds the model that a request is for. For any thread.

#include <memory>
#include <string>
#include <vector>

#include "daemon/service/fleet.h"

namespace diemux::api {

// Throws UnknownModel unless `name` stands for one.
service::Lobby::Entry require_entry(const service::Fleet& fleet, const std::string& name);
// By its own name. Throws UnknownModel if it has just been unloaded.
std::shared_ptr<service::ServedModel> require_model(const service::Fleet& fleet,
                                                    const std::string& name);

// A model that recovers does too: they wait in its queue.
bool takes_requests(const service::ModelStatus& status);
// Throws Error unless the model takes requests.
service::ModelStatus require_open(const service::ServedModel& model);

// Of the models that take requests, now or once they have been loaded for one.
std::vector<service::Card> cards_of(const service::Fleet& fleet);
// Throws as the functions above do.
service::Card require_card(const service::Fleet& fleet, const std::string& name);

}  // namespace diemux::api
