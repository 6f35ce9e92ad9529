#pragma once

// Which dies a plan takes, and in what order. Pure.

#include <vector>

#include "model/split/plan.h"

namespace diemux::split {

using Dies = std::vector<Candidate>;

// Ways to choose `count` of them, the best first. Each lists the ranks of one stage after another.
// There is none if peers are wanted and too few whole cards are there.
std::vector<Dies> seatings(const Dies& dies, std::uint32_t count,
                           const kernels::Division& division);

Dies roomiest(const Dies& dies, std::uint32_t count);

// The most dies of one card within any `group` consecutive ones, counted from the first.
std::uint32_t link_sharers(const Dies& dies, std::size_t group);

}  // namespace diemux::split
