#include "daemon/owner/leftovers.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <optional>

#include "daemon/protocol/channel.h"
#include "daemon/protocol/records.h"

namespace diemux::owner {
namespace {

constexpr std::chrono::seconds kKillPatience{30};

// The die whose worker the process is, unless it is none or has ended.
std::optional<std::uint32_t> die_of(pid_t pid, uid_t first_uid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  std::string name;
  std::string state;
  std::uint64_t uid = 0;
  std::uint64_t threads = 0;
  for (std::string key, rest; status >> key; std::getline(status, rest)) {
    if (key == "Name:") status >> name;
    if (key == "State:") status >> state;
    if (key == "Uid:") status >> uid;
    if (key == "Threads:") status >> threads;
  }
  const std::uint64_t die = uid - first_uid;
  // The first thread turns into a zombie while the others may still be in the driver.
  const bool has_ended = state == "Z" && threads <= 1;
  if (die >= protocol::kMaxDies || name != fmt::format("diemux-die-{}", die) || has_ended)
    return {};
  return die;
}

void kill_and_wait(const ConfinedWorker& worker, uid_t first_uid) {
  // The descriptor pins the process, so what is checked is what is killed.
  const posix::Fd process(static_cast<int>(syscall(SYS_pidfd_open, worker.pid, 0)));
  if (!process && errno != ESRCH) posix::throw_errno("pidfd_open");
  if (!process || die_of(worker.pid, first_uid) != worker.die) return;
  syscall(SYS_pidfd_send_signal, process.get(), SIGKILL, nullptr, 0);
  if (protocol::wait_readable(process.get(), protocol::Clock::now() + kKillPatience)) return;
  throw std::runtime_error(fmt::format(
      "process {}, an earlier worker of die {}, is stuck in the driver and cannot be killed, so "
      "the slot cannot move safely. Reboot, then run `diemux doctor`",
      worker.pid, worker.die));
}

}  // namespace

std::vector<ConfinedWorker> find_confined_workers(uid_t first_uid) {
  std::vector<ConfinedWorker> workers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (name.find_first_not_of("0123456789") != std::string::npos) continue;
    const pid_t pid = std::stoi(name);
    if (const auto die = die_of(pid, first_uid)) workers.push_back({*die, pid});
  }
  return workers;
}

std::vector<std::uint32_t> retire_leftover_workers(barswap::Slot& slot, uid_t first_uid) {
  std::vector<ConfinedWorker> workers = find_confined_workers(first_uid);
  // Only the holder's stop is unconfirmed, so it must be gone before the slot moves.
  std::stable_partition(workers.begin(), workers.end(),
                        [&slot](const auto& worker) { return slot.holder() == worker.die; });
  std::vector<std::uint32_t> unreachable;
  for (const ConfinedWorker& worker : workers) {
    spdlog::info("retiring process {}, which an earlier owner left on die {}", worker.pid,
                 worker.die);
    try {
      slot.acquire(worker.die);
      kill_and_wait(worker, first_uid);
    } catch (const barswap::SlotError& error) {
      spdlog::error("process {} is left as it is: {}", worker.pid, error.what());
      unreachable.push_back(worker.die);
    }
  }
  return unreachable;
}

}  // namespace diemux::owner
