#pragma once

// The `rig` commands. Each prints a step before it takes it; a dry run prints the steps alone.
// They throw std::invalid_argument for a malformed argument, and std::runtime_error otherwise.

#include <cstdint>
#include <string>
#include <vector>

#include "barswap/state/rig_state.h"

namespace diemux::barswap {

struct UpOptions {
  LayoutChoice choice;  // If it is all empty, the saved one is used.
  bool no_reset = false;
  bool bind = false;   // Bind nvidia to swapped dies too. Mapped ones always are.
  bool retry = false;  // Repeat a step during which the machine went down.
  bool dry_run = false;
};

void rig_up(const UpOptions& options);
void rig_down(bool dry_run);
std::string rig_status(bool as_json);

struct AcquireOptions {
  std::uint32_t die = 0;
  bool reset = false;
  bool dry_run = false;
  std::vector<std::string> command;  // If empty, the die keeps the slot afterwards.
};

// Returns the command's exit code.
int rig_acquire(const AcquireOptions& options);
void rig_release(bool dry_run);

}  // namespace diemux::barswap
