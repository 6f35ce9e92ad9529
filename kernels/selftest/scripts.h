#pragma once

// The steps that the cases play.

#include <string>
#include <vector>

#include "kernels/selftest/case.h"

namespace diemux::kernels::selftest {

inline constexpr std::uint32_t kStepRows = 200;
inline constexpr std::uint32_t kJournalRows = 17;
inline constexpr std::uint32_t kMostGeneratedRows =
    32;  // Of a sequence, with wrong ones and drafts.

// One long prompt, two short ones and a fork, then generated rows in batches of every bucket.
Case with_scripts(std::string name, std::vector<Stage> stages, std::uint32_t long_prompt);
// Adds runs of generated rows, some of them wrong, which the regrouped script takes one by one.
Case with_runs(Case made);

}  // namespace diemux::kernels::selftest
