#pragma once

// Judges a die's kernels against the CPU's.

#include <string>

#include "kernels/selftest/player.h"

namespace diemux::kernels::selftest {

struct Verdict {
  std::string failure;    // Empty if the case passed. Otherwise it names the first wrong value.
  float worst_error = 0;  // In the units of Case::tolerance.
};

// Replaces the die's program. `shared` is kSharedBytes that the die has been given.
Verdict judge(const Lease& lease, Die& die, const Case& judged, std::span<std::byte> shared);

}  // namespace diemux::kernels::selftest
