#pragma once

// Whether a die runs steps that were launched beforehand, when the host says so, while another die
// holds the slot; and whether it stops waiting when it should.

#include "daemon/checks/overlap.h"

namespace diemux::checks {

// The die is sound, but waiting steps are of no use on it.
class NoStandby : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Returns the median microseconds from a permit to its step's result. Throws NoStandby, or
// kernels::DieError if either die fails.
double check_standby(rig::Group& group, ProbedDie& tested, ProbedDie& other);

}  // namespace diemux::checks
