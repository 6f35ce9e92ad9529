#include "barswap/topology/survey.h"

#include <fmt/format.h>

#include <stdexcept>

#include "barswap/kernel/text_files.h"
#include "barswap/topology/board.h"

namespace diemux::barswap {

Survey survey_board(const Board& board, const ModuleStatus& module) {
  Survey survey{.layout = module.layout, .slot_holder = module.holder};
  for (const Die& die : board.dies) {
    const bool swappable = module.layout == ModuleLayout::kOlder ||
                           (module.layout == ModuleLayout::kSwap && module.manages(die.index));
    const PciDevice& device = board.device_of(die);
    survey.dies.push_back({.index = die.index,
                           .address = device.address,
                           .card = die.card,
                           .mapped = !swappable && die.has_all_bars() && !die.shares_bar1,
                           .swappable = swappable,
                           .driver = device.driver});
  }
  for (const PciDevice& device : board.devices) {
    const bool display_class = device.device_class >> 8 == 0x03;
    if (device.id.vendor == kK80.vendor && display_class && device.id != board.id) {
      survey.other_gpus.push_back(device.address);
    }
  }
  return survey;
}

Survey survey_machine() {
  const ModuleStatus module = read_module_status();
  Survey survey = survey_board(Board(read_pci_devices(PciDetail::kCached), module.id), module);
  survey.nvidia_nodes = is_present("/dev/nvidiactl");
  return survey;
}

RigJudgement judge_rig(const Survey& survey) {
  if (survey.dies.empty()) {
    if (survey.other_gpus.empty() && !survey.nvidia_nodes) {
      return {RigKind::kSim, {}, "this machine has no NVIDIA GPU"};
    }
    return {RigKind::kMapped, {}, "this machine has an NVIDIA GPU, and no K80"};
  }

  const bool swapped =
      survey.layout == ModuleLayout::kSwap || survey.layout == ModuleLayout::kOlder;
  std::vector<std::uint32_t> usable;
  std::vector<std::string> unusable;
  for (const SurveyedDie& die : survey.dies) {
    if (swapped ? die.swappable : die.mapped) {
      usable.push_back(die.index);
    } else {
      unusable.push_back(die.address);
    }
  }
  // With a layout up, whatever it left out was named when it came up.
  if (usable.empty() || (survey.layout == ModuleLayout::kNotLoaded && !unusable.empty())) {
    throw std::runtime_error(fmt::format(
        "{} of {} K80 dies are not mapped ({}). Run `diemux rig up` as root; `diemux doctor` says "
        "what fits",
        unusable.size(), survey.dies.size(), fmt::join(unusable, ", ")));
  }
  return {swapped ? RigKind::kSwap : RigKind::kMapped, usable,
          fmt::format("{} of {} K80 dies {}", usable.size(), survey.dies.size(),
                      swapped ? "share the slot" : "are mapped")};
}

}  // namespace diemux::barswap
