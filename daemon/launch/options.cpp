#include "daemon/launch/options.h"

#include <algorithm>
#include <utility>

namespace diemux::launch {
namespace {

std::string flag_for(std::string key) {
  std::ranges::replace(key, '_', '-');
  return "--" + key;
}

}  // namespace

SettingError::SettingError(std::string wrong_key, std::string its_problem)
    : OptionError(flag_for(wrong_key) + " " + its_problem),
      key(std::move(wrong_key)),
      problem(std::move(its_problem)) {}

}  // namespace diemux::launch
