#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "barswap/posix/fd.h"

namespace diemux::protocol {

// A memfd whose pages all exist and whose size is sealed, so that no user of it can fault another.
posix::Fd make_shared_memory(const char* name, std::uint64_t bytes);

// Fills this process's page tables for writable memory, without changing what is in it.
void prefault(std::span<std::byte> pages);

// The whole of a memfd, mapped with its page tables filled.
class Mapping {
 public:
  enum class Access {
    kRead,
    kWrite,
    kSoleWriter,  // Seals the memfd against other writers, this process's children included.
  };

  Mapping(int fd, Access access);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }
  template <typename T>
  T& as() const {
    return *reinterpret_cast<T*>(bytes_.data());
  }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace diemux::protocol
