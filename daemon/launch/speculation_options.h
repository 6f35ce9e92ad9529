#pragma once

// Checks what the user asked of speculation, before any file is opened.

#include <string>
#include <vector>

#include "daemon/launch/options.h"

namespace diemux::launch {

// Its message names the flag. A configuration file and a request name the key instead.
class SpeculationError : public OptionError {
 public:
  SpeculationError(std::string wrong_key, std::string its_problem);

  std::string key;      // "draft_tokens"
  std::string problem;  // "must be from 1 to 7"
};

// The values of `speculate`.
std::vector<std::string> speculation_modes();

// Throws SpeculationError for settings that are out of range, or contradict each other.
void check_speculation(const ModelOptions& options);

// Whether they ask for more than a command that does not speculate could give.
bool asks_for_speculation(const ModelOptions& options);

// Sets `speculate`, and drops those of the earlier settings that the new mode has no use for.
void change_speculation(ModelOptions& options, const std::string& mode);

}  // namespace diemux::launch
