#pragma once

// Chooses how many dies a model takes, and how it is split among them. Pure.

#include <vector>

#include "model/split/speed.h"

namespace diemux::split {

// Spare dies are taken for a context up to this, and speed is not bought with any less.
inline constexpr std::uint32_t kAmpleContext = 65536;

// The fastest plan on the request's count of dies, or else on the fewest that fit. If it may take
// spare dies, it does for a tenth more speed, more context or room for a drafter. Throws as
// make_plan() does.
Plan choose_plan(const arch::Model& model, const PlanRequest& request);

// By their count of dies, and then of ranks: those with the chosen count, and those that bring more
// speed or context than any before them.
std::vector<Plan> alternatives(const arch::Model& model, const PlanRequest& request,
                               const Plan& chosen);

}  // namespace diemux::split
