#pragma once

// The groups of checks that make a diagnosis. Each appends what it finds.

#include "barswap/doctor/diagnosis.h"

namespace diemux::barswap {

// Whether some die lacks a BAR of its own, or would without the module.
bool board_needs_layout(const Evidence& evidence);

void check_board(const Evidence& evidence, Diagnosis& diagnosis);
void check_software(const Evidence& evidence, std::vector<Finding>& findings);
void check_kernel_log(const Evidence& evidence, std::vector<Finding>& findings);

}  // namespace diemux::barswap
