#include "daemon/owner/child.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <vector>

#include "barswap/posix/fd.h"

namespace diemux::owner {
namespace {

using protocol::Clock;
using protocol::Time;

constexpr protocol::Duration kReapPatience = std::chrono::seconds(10);

// Like waitid(), with a deadline. Nothing also if there is no such child.
std::optional<siginfo_t> wait_until(idtype_t type, pid_t id, int states, Time deadline) {
  sigset_t child_signal;
  sigemptyset(&child_signal);
  sigaddset(&child_signal, SIGCHLD);
  while (true) {
    siginfo_t info{};
    if (waitid(type, id, &info, states | WNOHANG) != 0) return std::nullopt;
    if (info.si_pid != 0) return info;
    const std::int64_t ns = (deadline - Clock::now()).count();
    if (ns <= 0) return std::nullopt;
    const timespec timeout{ns / 1'000'000'000, ns % 1'000'000'000};
    sigtimedwait(&child_signal, nullptr, &timeout);
  }
}

}  // namespace

std::string Ending::describe() const {
  if (killed) return fmt::format("was killed by signal {} ({})", code, strsignal(code));
  return fmt::format("exited with code {}", code);
}

Child Child::fork(const char* name, const std::optional<Account>& account, int orphan_signal,
                  const std::function<int()>& body, void (*preparation)()) {
  std::fflush(nullptr);
  const pid_t owner = getpid();
  const pid_t pid = ::fork();
  if (pid < 0) posix::throw_errno(fmt::format("cannot start {}", name));
  if (pid > 0) return Child(pid);

  int code = 1;
  try {
    setsid();
    prctl(PR_SET_NAME, name);
    if (preparation != nullptr) preparation();
    drop_privileges(account);
    // Changing users clears this setting, so it comes second.
    prctl(PR_SET_PDEATHSIG, orphan_signal);
    if (getppid() == owner) code = body();
  } catch (const std::exception& error) {
    fmt::print(stderr, "diemux: {}\n", error.what());
  }
  std::fflush(nullptr);
  // CUDA's exit handlers have left unkillable zombies, and the rest of the stack is the owner's.
  _exit(code);
}

void Child::signal(int number) const {
  kill(pid_, number);
}

bool Child::stop(Time deadline) const {
  signal(SIGSTOP);
  // The kernel reports a stop only when the last thread has stopped, and forgets it at SIGCONT.
  return wait_until(P_PID, pid_, WSTOPPED | WEXITED | WNOWAIT, deadline).has_value();
}

std::optional<Ending> Child::await_end(Time deadline) const {
  const std::optional<siginfo_t> info = wait_until(P_PID, pid_, WEXITED | WNOWAIT, deadline);
  if (!info) return std::nullopt;
  return Ending{.killed = info->si_code != CLD_EXITED, .code = info->si_status};
}

void Child::reap() const {
  // The owner is a subreaper, so what the child forked has become the owner's.
  kill(-pid_, SIGKILL);
  const Time deadline = Clock::now() + kReapPatience;
  wait_until(P_PID, pid_, WEXITED, deadline);
  while (wait_until(P_PGID, pid_, WEXITED, deadline)) {
  }
}

void close_descriptors_except(std::span<const int> kept) {
  std::vector<int> open_now;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    open_now.push_back(std::stoi(entry.path().filename()));
  }
  for (const int fd : open_now) {
    if (fd != STDERR_FILENO && std::find(kept.begin(), kept.end(), fd) == kept.end()) close(fd);
  }
  // Nothing opened later may pass for stdin or stdout.
  for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO; ++fd) open("/dev/null", O_RDWR);
}

}  // namespace diemux::owner
