#pragma once

// The flags that the commands which run a model share.

#include <vector>

#include "daemon/cli/command.h"
#include "daemon/launch/options.h"

namespace diemux::cli {

// --rig, --backend, --overlap, --standby, --die-timeout, --threads, --trace, --trace-ops and every
// --sim-*.
void add_rig_options(std::vector<Option>& options, launch::RigOptions& rig);

// --model, --dies, --die-ids, --ctx, --kv, --speculate, --draft and --draft-tokens.
void add_model_options(std::vector<Option>& options, launch::ModelOptions& model,
                       bool model_required = true);

}  // namespace diemux::cli
