#pragma once

// Brings the nvidia kernel driver to one die at a time. All of this needs root, and throws
// std::runtime_error with the cause and the remedy.

#include <cstdint>
#include <string>

#include "barswap/topology/survey.h"

namespace diemux::barswap {

struct DeviceNode {
  std::string path;  // "/dev/nvidia2": minors follow bind order, not die numbers.
  std::uint32_t minor = 0;
};

// Makes a die usable by CUDA, doing only what is still missing: loads nvidia (with the options
// that the rig needs) and nvidia_uvm, binds this die and no other that lacks its BARs, and makes
// /dev/nvidiactl, /dev/nvidia-uvm and the die's node. Loading is part of binding because nvidia
// refuses to load without a die to probe.
//
// The die must be mapped or hold the slot. On a swapped rig the node is left to root alone
// (mode 0600); the caller hands it to the die's worker with chown.
DeviceNode attach_die(const Survey& survey, std::uint32_t die);

// Unbinds nvidia from a die, which must be mapped or hold the slot. Refuses while any process has
// the driver open: if that were for this die, the kernel would wait for ever.
void detach_die(const SurveyedDie& die);

// Unloads the nvidia modules, unless they still drive a GPU.
void unload_idle_nvidia();

// "470.256.02", or empty if nvidia is not loaded. Needs no privilege.
std::string loaded_nvidia_version();

// The version that attach_die() would load, or empty if there is none. Needs no privilege.
std::string installed_nvidia_version();

}  // namespace diemux::barswap
