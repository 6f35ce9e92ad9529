#pragma once

// What this machine has, from what the kernel already knows: a survey reads no device, needs no
// privilege, and is empty where PCI is hidden, as in some containers.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace diemux::barswap {

// How the loaded bar_swap module has arranged the dies.
enum class ModuleLayout {
  kNotLoaded,
  kSwap,
  kShrink,
  kOlder,  // The module that rigs had before diemux: see SwapSlot::older_module().
};

struct SurveyedDie {
  std::uint32_t index = 0;  // Its number everywhere: in the slot, in --die-ids, in doctor.
  std::string address;      // "0000:03:00.0"
  std::uint32_t card = 0;
  bool mapped = false;     // It has all its BARs to itself, for good.
  bool swappable = false;  // The module can give it the slot.
  std::string driver;      // The bound driver, or empty.
};

struct Survey {
  std::vector<SurveyedDie> dies;        // K80 dies, in address order.
  std::vector<std::string> other_gpus;  // Addresses of other NVIDIA GPUs.
  ModuleLayout layout = ModuleLayout::kNotLoaded;
  std::optional<std::uint32_t> slot_holder;  // Unknown, so empty, on the older module.
  bool nvidia_nodes = false;                 // /dev/nvidiactl exists, even if PCI is hidden.
};

Survey survey_machine();

enum class RigKind { kSwap, kMapped, kSim };

struct RigJudgement {
  RigKind kind = RigKind::kSim;  // kSim only where there is no GPU at all: use the cpu backend.
  // The K80 dies that can be used. Empty with kMapped: use whatever GPUs CUDA lists.
  std::vector<std::uint32_t> dies;
  std::string reason;  // To be said aloud: "4 K80 dies share the slot".
};

// What `--rig auto` means here. Throws, naming `diemux rig up`, if K80s are left unmapped.
RigJudgement judge_rig(const Survey& survey);

}  // namespace diemux::barswap
