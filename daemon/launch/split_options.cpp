#include "daemon/launch/split_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace diemux::launch {

std::vector<std::string> split_modes() {
  return {"auto", "layers", "tensor"};
}

void check_split(const ModelOptions& options) {
  const std::vector<std::string> modes = split_modes();
  if (std::ranges::find(modes, options.split) == modes.end()) {
    throw SettingError("split", fmt::format("must be one of {}", fmt::join(modes, ", ")));
  }
  if (options.split == "tensor" && options.dies.value_or(2) % 2 != 0) {
    throw SettingError("dies", "must be even when split is tensor");
  }
  if (!options.ranks) return;
  const std::uint32_t ranks = *options.ranks;
  if (!std::has_single_bit(ranks) || ranks > kMaxRanks) {
    throw SettingError("ranks", "must be 1, 2, 4 or 8");
  }
  if (options.split == (ranks == 1 ? "tensor" : "layers")) {
    throw SettingError("ranks", fmt::format("cannot be {} when split is {}", ranks, options.split));
  }
  if (options.dies.value_or(ranks) % ranks != 0) {
    throw SettingError("ranks", fmt::format("must divide the {} dies", options.dies.value()));
  }
}

bool asks_for_ranks(const ModelOptions& options) {
  return options.split == "tensor" || options.ranks > 1U;
}

}  // namespace diemux::launch
