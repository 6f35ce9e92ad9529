#include "barswap/doctor/diagnosis.h"

#include <algorithm>

#include "barswap/doctor/checks.h"

namespace diemux::barswap {

bool bar1_assigned(const Evidence& evidence, const Die& die) {
  return die.bar1 || evidence.module.manages(die.index);
}

bool board_needs_layout(const Evidence& evidence) {
  const std::vector<Die>& dies = evidence.board.dies;
  return evidence.module.layout != ModuleLayout::kNotLoaded ||
         std::any_of(dies.begin(), dies.end(),
                     [](const Die& die) { return !die.has_all_bars() || die.shares_bar1; });
}

const LayoutPlan* Diagnosis::recommended() const {
  return layouts.empty() ? nullptr
                         : &*std::ranges::max_element(layouts, {}, &LayoutPlan::die_count);
}

Diagnosis diagnose(const Evidence& evidence) {
  Diagnosis diagnosis;
  check_board(evidence, diagnosis);
  check_software(evidence, diagnosis.findings);
  check_kernel_log(evidence, diagnosis.findings);
  std::stable_sort(diagnosis.findings.begin(), diagnosis.findings.end(),
                   [](const Finding& a, const Finding& b) { return a.severity < b.severity; });
  return diagnosis;
}

}  // namespace diemux::barswap
