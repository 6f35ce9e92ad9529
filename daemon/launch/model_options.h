#pragma once

// Puts a user's ModelOptions in the planner's terms, and its answer in the user's.

#include <span>
#include <string>
#include <vector>

#include "daemon/launch/options.h"
#include "daemon/rig/rig.h"
#include "model/split/choice.h"

namespace diemux::launch {

// Each name is a number, a PCI address, or a comma list of them. Throws OptionError.
std::vector<rig::RigDie> named_dies(const rig::RigInfo& rig, const std::vector<std::string>& lists);

// The dies, the backend's sizes and the user's choices; the caller adds its wishes. A candidate's
// id is its die's index. `busy_dies` hold other models. Throws OptionError for a bad option.
split::PlanRequest plan_request(const rig::RigInfo& rig, const ModelOptions& options,
                                std::span<const std::uint32_t> busy_dies = {});

// Whether its dies work side by side as K80s do, so that more of them could make a model faster.
bool gains_from_dies(const rig::RigInfo& rig);

// As "2 stages of 4 ranks, with peer writes".
std::string describe_split(const split::Plan& plan);

// Logs the dies, their layers and the context.
void announce(const rig::RigInfo& rig, const split::Plan& plan);

}  // namespace diemux::launch
