#pragma once

#include "daemon/config/config.h"
#include "model/arch/model.h"

namespace diemux::cli {

// Says on stderr what `serve` would refuse of a model, beyond what planning it does.
void warn_of_what_serve_refuses(const arch::Model& model);

// Of what this machine lacks for these settings: dies, files, a group. It fetches nothing.
void warn_of_what_serve_refuses(const config::Config& config);

}  // namespace diemux::cli
