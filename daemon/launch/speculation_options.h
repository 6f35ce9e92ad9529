#pragma once

// Checks what the user asked of speculation, before any file is opened.

#include <string>
#include <vector>

#include "daemon/launch/options.h"

namespace diemux::launch {

// The values of `speculate`.
std::vector<std::string> speculation_modes();

// Throws SettingError for settings that are out of range, or contradict each other.
void check_speculation(const ModelOptions& options);

// Whether they ask for more than a command that does not speculate could give.
bool asks_for_speculation(const ModelOptions& options);

// Sets `speculate`, and drops those of the earlier settings that the new mode has no use for.
void change_speculation(ModelOptions& options, const std::string& mode);

}  // namespace diemux::launch
