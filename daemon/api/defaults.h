#pragma once

// A model's defaults for the fields that a request leaves out. They have the names of OpenAI's chat
// completions, and hold in every dialect.

#include "daemon/api/query.h"
#include "daemon/config/config.h"

namespace diemux::api {

// Throws config::Error.
void check_defaults(const config::Model& model);

void apply_defaults(const config::Model& model, Query& query);

}  // namespace diemux::api
