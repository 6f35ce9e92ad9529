#pragma once

// What the user asked of a model's split.

#include <string>
#include <vector>

#include "daemon/launch/options.h"

namespace diemux::launch {

// The values of `split`.
std::vector<std::string> split_modes();

// Throws SettingError for settings that are out of range, or contradict each other.
void check_split(const ModelOptions& options);

bool asks_for_ranks(const ModelOptions& options);

}  // namespace diemux::launch
