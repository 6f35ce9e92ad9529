#pragma once

#include "daemon/config/config.h"
#include "daemon/launch/session.h"

namespace diemux::api {

// Loads the configured models and answers on the session's listeners, until SIGTERM. Throws if no
// configured model can be loaded.
void serve(launch::Session& session, const config::Config& config);

}  // namespace diemux::api
