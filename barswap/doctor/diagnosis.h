#pragma once

#include <string>
#include <vector>

#include "barswap/doctor/evidence.h"
#include "barswap/placement/layout_plan.h"

namespace diemux::barswap {

enum class Severity { kError, kWarning, kInfo };

struct Finding {
  Severity severity = Severity::kInfo;
  std::string message;
  std::string fix;  // Empty only for information.
};

struct Diagnosis {
  std::vector<LayoutPlan> layouts;  // Those that fit, where the board needs one.
  std::vector<Finding> findings;    // The worst first.

  // The layout that reaches the most dies, and `swap` if both reach as many. Null if none fits.
  const LayoutPlan* recommended() const;
  bool has_errors() const { return !findings.empty() && findings[0].severity == Severity::kError; }
};

// Pure: the same evidence gives the same diagnosis anywhere.
Diagnosis diagnose(const Evidence& evidence);

// Whether the die's BAR1 has an address, be it the slot's.
bool bar1_assigned(const Evidence& evidence, const Die& die);

}  // namespace diemux::barswap
