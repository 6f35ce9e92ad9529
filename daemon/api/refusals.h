#pragma once

// Logs and counts the requests that never reach a model's queue.

#include <cstdint>
#include <string_view>

#include "daemon/api/error.h"
#include "daemon/service/fleet.h"

namespace diemux::api {

// For the event loop's thread. `route` may be empty. A refusal counts for `model`; if that is
// null, for the daemon's only model, or else for none.
void note_refusal(const service::Fleet& fleet, service::ServedModel* model, std::string_view route,
                  const Error& error);

std::uint64_t refusals_without_model();

}  // namespace diemux::api
