#include "daemon/bench/usage.h"

#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>

namespace diemux::bench {
namespace {

std::string read_proc(pid_t pid, const char* name) {
  const std::string path = fmt::format("/proc/{}/{}", pid, name);
  std::ostringstream text;
  if (!(text << std::ifstream(path).rdbuf())) throw std::runtime_error("cannot read " + path);
  return text.str();
}

// `key` is a line of /proc/PID/status in kB. Zero if this kernel has no such line.
std::uint64_t status_bytes(const std::string& status, const std::string& key) {
  const std::size_t at = status.find("\n" + key + ":");
  return at == std::string::npos ? 0 : std::stoull(status.substr(at + key.size() + 2)) << 10;
}

// The numbers of /proc/PID/stat, indexed as in proc(5).
std::vector<std::int64_t> stat_fields(pid_t pid) {
  const std::string stat = read_proc(pid, "stat");
  std::istringstream numbers(stat.substr(stat.rfind(')') + 3));
  std::vector<std::int64_t> fields(16);
  for (std::size_t i = 4; i < fields.size(); ++i) numbers >> fields[i];
  return fields;
}

double cpu_seconds_of(pid_t pid) {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &time) == 0) {
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
  }
  // Coarser, but sandboxes that hide other processes' clocks have it.
  const std::vector<std::int64_t> fields = stat_fields(pid);
  return static_cast<double>(fields[14] + fields[15]) / static_cast<double>(sysconf(_SC_CLK_TCK));
}

}  // namespace

std::vector<pid_t> other_processes(std::span<const pipeline::DieCounters> dies) {
  std::vector<pid_t> pids{getppid()};
  for (const pipeline::DieCounters& die : dies) {
    if (die.pid != 0) pids.push_back(die.pid);
    if (die.detached_pid != 0) pids.push_back(die.detached_pid);
  }
  return pids;
}

double cpu_seconds(std::span<const pid_t> others) {
  double seconds = cpu_seconds_of(getpid());
  for (const pid_t pid : others) seconds += cpu_seconds_of(pid);
  return seconds;
}

std::uint64_t peak_resident_bytes(std::span<const pid_t> others) {
  std::vector<pid_t> pids(others.begin(), others.end());
  pids.push_back(getpid());
  std::uint64_t own = 0;
  std::uint64_t rings = 0;
  std::uint64_t files = 0;
  for (const pid_t pid : pids) {
    const std::string status = read_proc(pid, "status");
    const std::uint64_t shared = status_bytes(status, "RssShmem");
    const std::uint64_t mapped = status_bytes(status, "RssFile");
    own += std::max(status_bytes(status, "VmHWM"), status_bytes(status, "VmRSS")) - shared - mapped;
    rings = std::max(rings, shared);
    files = std::max(files, mapped);
  }
  return own + rings + files;
}

std::uint64_t own_page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

std::uint64_t page_faults_of(std::span<const pid_t> others) {
  std::uint64_t faults = 0;
  for (const pid_t pid : others) {
    const std::vector<std::int64_t> fields = stat_fields(pid);
    faults += fields[10] + fields[12];
  }
  return faults;
}

}  // namespace diemux::bench
