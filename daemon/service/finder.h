#pragma once

// Finds the models that are on this machine's disks.

#include <vector>

#include "daemon/config/config.h"
#include "daemon/launch/session.h"

namespace diemux::service {

// Those in the model folders, and then those in the cache, with default settings. It reads names
// alone, and skips what it may not list.
std::vector<config::Model> find_models(const config::Config& config,
                                       const launch::Session& session);

}  // namespace diemux::service
