#pragma once

// All that doctor looks at. Gathering it changes nothing and reads nothing behind a BAR.

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "barswap/placement/memory_map.h"
#include "barswap/state/rig_state.h"
#include "barswap/topology/board.h"

namespace diemux::barswap {

// What a boot log tells as well as a live machine. An empty string is unknown.
struct SoftwareFacts {
  std::string kernel_release;
  std::string command_line;
  std::string nvidia_version;
  bool secure_boot = false;
};

// What only the machine itself can tell.
struct LiveFacts {
  bool bar_swap_installed = false;
  bool nvidia_loaded = false;
  bool uvm_loaded = false;
  bool nvidia_nodes = false;
  std::string nvidia_parameters;      // /proc/driver/nvidia/params
  std::set<std::string> blacklisted;  // Among kHazardousModules.
  // Boot files that load bar_swap or run `rig up`, and enabled services that open every die.
  std::vector<std::string> boot_time_loaders;
  std::vector<std::string> nvidia_services;
  std::optional<UnfinishedStep> unfinished_step;
  std::optional<bool> overlap_verdict;
  std::multiset<std::string> vanished_dies;  // By root port.
  std::string remembered_dies_file;
  std::set<std::string> disabled_dies;
  std::string state_error;
};

inline constexpr const char* kHazardousModules[] = {"nvidia", "nouveau", "nvidiafb"};

struct Evidence {
  Board board;
  MemoryMap map;
  ModuleStatus module;
  std::optional<std::string> kernel_log;
  SoftwareFacts software;
  std::optional<LiveFacts> live;  // Empty for a machine that is elsewhere.
};

// With either file, this machine is not looked at: the files are all the evidence.
struct EvidenceSources {
  std::string pci_dump;
  std::string kernel_log;
  std::optional<DeviceId> die_id;  // By default, the module's or a K80's.
};

Evidence gather_evidence(const EvidenceSources& sources);

}  // namespace diemux::barswap
