#include "daemon/launch/nvidia_driver.h"

#include <fmt/core.h>

#include "barswap/nvidia/nvidia.h"

namespace diemux::launch {

void NvidiaDriver::begin(const char* doing, std::uint32_t die) {
  step_.emplace(state_, fmt::format("{} die {} ({})", doing, die, survey_.dies.at(die).address));
}

std::string NvidiaDriver::attach(std::uint32_t die) {
  begin("binding nvidia to", die);
  std::string node = barswap::attach_die(survey_, die).path;
  begin("starting CUDA on", die);
  return node;
}

void NvidiaDriver::detach(std::uint32_t die) {
  // Its one die keeps the slot.
  if (survey_.layout == barswap::ModuleLayout::kOlder) return;
  begin("unbinding nvidia from", die);
  barswap::detach_die(survey_.dies.at(die));
  step_.reset();
}

}  // namespace diemux::launch
