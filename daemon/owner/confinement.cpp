#include "daemon/owner/confinement.h"

#include <fmt/core.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <stdexcept>

namespace diemux::owner {

Account confined_account(uid_t first_uid, std::uint32_t die) {
  const uid_t uid = first_uid + die;
  if (const passwd* user = getpwuid(uid)) {
    throw std::runtime_error(
        fmt::format("user {} has id {}, which the worker of die {} needs to itself; renumber it",
                    user->pw_name, uid, die));
  }
  return {uid, uid, {}};
}

void hand_over_node(const std::string& path, uid_t uid) {
  if (chmod(path.c_str(), 0600) != 0 || lchown(path.c_str(), uid, 0) != 0) {
    posix::throw_errno(fmt::format("cannot hand {} to user {}", path, uid));
  }
}

std::vector<posix::Fd> copy_descriptors(pid_t pid, std::string_view prefix) {
  const posix::Fd process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (!process) posix::throw_errno("pidfd_open");
  std::vector<posix::Fd> copies;
  for (const auto& entry : std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pid))) {
    std::error_code closed;
    if (!std::filesystem::read_symlink(entry, closed).native().starts_with(prefix)) continue;
    const int number = std::stoi(entry.path().filename());
    posix::Fd copy(static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), number, 0)));
    if (!copy && errno != EBADF) posix::throw_errno("pidfd_getfd");
    if (copy) copies.push_back(std::move(copy));
  }
  return copies;
}

}  // namespace diemux::owner
