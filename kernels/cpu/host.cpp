#include "kernels/cpu/host.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <limits>
#include <optional>
#include <sstream>
#include <string_view>

#include "kernels/cpu/cpu_die.h"

namespace diemux::kernels::cpu {
namespace {

constexpr std::uint64_t kUnlimited = std::numeric_limits<std::uint64_t>::max();

// Nothing for a missing file, or for "max".
std::optional<std::uint64_t> read_number(const std::string& path) {
  std::uint64_t number = 0;
  if (std::ifstream(path) >> number) return number;
  return std::nullopt;
}

std::optional<std::uint64_t> read_field(const std::string& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::string name;
    std::uint64_t number = 0;
    if (std::istringstream(line) >> name >> number && name == key) return number;
  }
  return std::nullopt;
}

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* stat_prefix;
};
constexpr CgroupFiles kVersion2{"/sys/fs/cgroup", "memory.max", "memory.current", ""};
constexpr CgroupFiles kVersion1{"/sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                "memory.usage_in_bytes", "total_"};

// The least room in the group and its ancestors. Cached files give way, so they count as room.
std::uint64_t cgroup_room(const std::string& root, const CgroupFiles& files, std::string group) {
  std::uint64_t room = kUnlimited;
  while (true) {
    const std::string folder = fmt::format("{}{}{}/", root, files.mount, group);
    if (const auto limit = read_number(folder + files.limit)) {
      std::uint64_t used = read_number(folder + files.usage).value_or(0);
      for (const char* cache : {"active_file", "inactive_file"}) {
        const std::string key = std::string(files.stat_prefix) + cache;
        used -= std::min(used, read_field(folder + "memory.stat", key).value_or(0));
      }
      room = std::min(room, *limit - std::min(*limit, used));
    }
    const std::size_t slash = group.rfind('/');
    if (slash == std::string::npos) return room;
    group.resize(slash);
  }
}

std::uint64_t core_capacity(int core, const std::string& root) {
  const std::string folder = fmt::format("{}/sys/devices/system/cpu/cpu{}/", root, core);
  if (const auto capacity = read_number(folder + "cpu_capacity")) return *capacity;
  return read_number(folder + "cpufreq/cpuinfo_max_freq").value_or(0);
}

}  // namespace

std::vector<int> allowed_cores() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return {};
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

std::vector<int> fastest_cores(const std::vector<int>& cores, std::size_t count,
                               const std::string& root) {
  if (count == 0 || count >= cores.size()) return cores;
  std::vector<std::uint64_t> capacities;
  for (const int core : cores) capacities.push_back(core_capacity(core, root));
  std::vector<std::uint64_t> ranked = capacities;
  std::sort(ranked.begin(), ranked.end(), std::greater<>());
  std::vector<int> fastest;
  for (std::size_t i = 0; i < cores.size(); ++i) {
    if (capacities[i] >= ranked[count - 1]) fastest.push_back(cores[i]);
  }
  return fastest;
}

std::uint64_t available_bytes(const std::string& root) {
  const auto kibibytes = read_field(root + "/proc/meminfo", "MemAvailable:");
  if (!kibibytes) throw DieError("cannot read MemAvailable from /proc/meminfo; is /proc mounted?");
  std::uint64_t room = *kibibytes * 1024;

  // Each line is ID:CONTROLLERS:PATH, and version 2's names no controller.
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (controllers.empty()) room = std::min(room, cgroup_room(root, kVersion2, path));
    if (controllers == "memory") room = std::min(room, cgroup_room(root, kVersion1, path));
  }
  return room;
}

std::uint64_t available_host_bytes() {
  return available_bytes("");
}

}  // namespace diemux::kernels::cpu
