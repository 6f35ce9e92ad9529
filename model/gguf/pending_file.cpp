#include "model/gguf/pending_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <cstdio>
#include <random>

#include "model/gguf/io.h"
#include "model/gguf/metadata.h"

namespace diemux::gguf {
namespace {

constexpr mode_t kMode = 0666;  // Less the umask.

std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash + 1);
}

}  // namespace

PendingFile::PendingFile(const Folder& folder, const std::string& name)
    : folder_fd_(folder.fd()),
      name_(name),
      part_name_(fmt::format("{}.{:08x}.part", name, std::random_device()())),
      path_(folder.path_of(name)) {
  // Renaming would replace a device such as /dev/null, not write to it.
  struct stat status {};
  if (name.empty() ||
      (::fstatat(folder_fd_, name.c_str(), &status, 0) == 0 && !S_ISREG(status.st_mode))) {
    throw Error(fmt::format("cannot write \"{}\": name a regular file", path_));
  }
  constexpr int kFlags = O_WRONLY | O_CLOEXEC;
  fd_ = posix::Fd(::openat(folder_fd_, folder_of(name).c_str(), O_TMPFILE | kFlags, kMode));
  if (fd_) return;
  fd_ = posix::Fd(::openat(folder_fd_, part_name_.c_str(), O_CREAT | O_EXCL | kFlags, kMode));
  if (!fd_) posix::throw_errno("cannot create " + path_);
  part_exists_ = true;
}

PendingFile::~PendingFile() {
  if (part_exists_) ::unlinkat(folder_fd_, part_name_.c_str(), 0);
}

void PendingFile::require_space(std::uint64_t bytes) const {
  gguf::require_space(fd_.get(), path_, bytes);
}

void PendingFile::append(std::span<const std::byte> bytes) {
  write_exactly(fd_.get(), path_, size_, bytes);
  size_ += bytes.size();
}

void PendingFile::append_hole(std::uint64_t bytes) {
  size_ += bytes;
  if (::ftruncate(fd_.get(), static_cast<off_t>(size_)) != 0)
    posix::throw_errno("cannot write " + path_);
}

void PendingFile::commit() {
  if (::fsync(fd_.get()) != 0) posix::throw_errno("cannot write " + path_);
  // A link cannot replace a file, so it goes by way of the other name.
  const std::string self = fmt::format("/proc/self/fd/{}", fd_.get());
  if (!part_exists_ &&
      ::linkat(AT_FDCWD, self.c_str(), folder_fd_, part_name_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    posix::throw_errno("cannot create " + path_);
  }
  part_exists_ = true;
  if (::renameat(folder_fd_, part_name_.c_str(), folder_fd_, name_.c_str()) != 0) {
    posix::throw_errno("cannot create " + path_);
  }
  part_exists_ = false;
}

}  // namespace diemux::gguf
