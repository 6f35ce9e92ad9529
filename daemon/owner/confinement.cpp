#include "daemon/owner/confinement.h"

#include <fmt/core.h>
#include <pwd.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <filesystem>
#include <stdexcept>

namespace diemux::owner {
namespace {

constexpr unsigned kMemoryMajor = 1;

void make_node(const std::string& path, dev_t device, mode_t mode, uid_t uid) {
  // The chmod undoes the umask.
  if (mknod(path.c_str(), S_IFCHR, device) != 0 || lchown(path.c_str(), uid, 0) != 0 ||
      chmod(path.c_str(), mode) != 0) {
    posix::throw_errno("cannot create " + path);
  }
}

}  // namespace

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

void enter_private_dev() {
  if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0 ||
      mount("diemux", "/dev", "tmpfs", MS_NOSUID, "mode=755,size=64m") != 0 ||
      mkdir("/dev/shm", 0) != 0 || chmod("/dev/shm", 01777) != 0) {
    posix::throw_errno("cannot give a worker a /dev of its own");
  }
  for (const auto& [path, minor] :
       {std::pair{"/dev/null", 3}, {"/dev/zero", 5}, {"/dev/random", 8}, {"/dev/urandom", 9}}) {
    make_node(path, makedev(kMemoryMajor, minor), 0666, 0);
  }
}

void copy_node_to(pid_t pid, const std::string& path, uid_t uid) {
  struct stat node {};
  if (stat(path.c_str(), &node) != 0) posix::throw_errno("cannot find " + path);
  make_node(fmt::format("/proc/{}/root{}", pid, path), node.st_rdev, 0600, uid);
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
