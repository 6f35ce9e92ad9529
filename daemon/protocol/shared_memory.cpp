#include "daemon/protocol/shared_memory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/protocol/records.h"

namespace diemux::protocol {

posix::Fd make_shared_memory(const char* name, std::uint64_t bytes) {
  posix::Fd fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const auto size = static_cast<off_t>(whole_pages(bytes));
  const bool made = fd && ftruncate(fd.get(), size) == 0 &&
                    (fallocate(fd.get(), 0, 0, size) == 0 || errno == EOPNOTSUPP) &&
                    fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0;
  if (!made) posix::throw_errno(fmt::format("cannot make {} KiB of shared memory", size >> 10));
  return fd;
}

void prefault(std::span<std::byte> pages) {
  // A kernel before 5.14 refuses, and each page then faults once, at its first use.
  madvise(pages.data(), pages.size(), MADV_POPULATE_WRITE);
}

Mapping::Mapping(int fd, Access access) {
  struct stat status {};
  if (fstat(fd, &status) != 0) posix::throw_errno("cannot size shared memory");
  const auto size = static_cast<std::size_t>(status.st_size);
  const int protection = access == Access::kRead ? PROT_READ : PROT_READ | PROT_WRITE;
  void* start = mmap(nullptr, size, protection, MAP_SHARED | MAP_POPULATE, fd, 0);
  if (start == MAP_FAILED) posix::throw_errno("cannot map shared memory");
  bytes_ = {static_cast<std::byte*>(start), size};
  if (access != Access::kSoleWriter) return;
  // Some sandboxes' kernels lack the seal (EINVAL). They have no real slot to protect either.
  if (madvise(start, size, MADV_DONTFORK) != 0 ||
      (fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) != 0 && errno != EINVAL)) {
    posix::throw_errno("cannot seal shared memory");
  }
}

Mapping::~Mapping() {
  munmap(bytes_.data(), bytes_.size());
}

}  // namespace diemux::protocol
