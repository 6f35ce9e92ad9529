#pragma once

// The part of `diemux plan` that compares ways to split a model.

#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "daemon/rig/rig.h"
#include "model/split/choice.h"

namespace diemux::cli {

struct Alternative {
  split::Plan plan;
  split::Speed speed;
  bool is_chosen = false;
};

std::vector<Alternative> alternatives_to(const split::Plan& chosen, const arch::Model& model,
                                         const split::PlanRequest& request);

nlohmann::ordered_json alternatives_json(const std::vector<Alternative>& alternatives);
void print_alternatives(const std::vector<Alternative>& alternatives, const rig::RigInfo& rig);

}  // namespace diemux::cli
