#pragma once

// The parts of all_cases() that have files of their own.

#include <vector>

#include "kernels/selftest/builder.h"

namespace diemux::kernels::selftest {

// One of sequence 0's runs crosses the end of a page.
inline constexpr AttentionShape kRunShape{4, 2, 32, 32, kPageTokens - 10, true};

void add_attention_cases(std::vector<Case>& cases);
// Norms, activations, routing and the experts that need them.
void add_row_cases(std::vector<Case>& cases);

}  // namespace diemux::kernels::selftest
