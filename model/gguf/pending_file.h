#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "barswap/posix/fd.h"
#include "model/gguf/folder.h"

namespace diemux::gguf {

// A file that appears under its name only once it is whole and on disk. Until then it has no name
// at all, so a killed process leaves nothing. File systems without O_TMPFILE get a name that ends
// in ".part".
class PendingFile {
 public:
  explicit PendingFile(const std::string& path) : PendingFile(Folder::current(), path) {}
  // `folder` must outlive this.
  PendingFile(const Folder& folder, const std::string& name);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  // Throws, with the numbers, unless the disk has room for `bytes` more.
  void require_space(std::uint64_t bytes) const;
  void append(std::span<const std::byte> bytes);
  // Appends zeros that take no room on disk.
  void append_hole(std::uint64_t bytes);
  // Replaces whatever has the name.
  void commit();

 private:
  int folder_fd_;
  std::string name_;
  std::string part_name_;
  std::string path_;
  bool part_exists_ = false;
  posix::Fd fd_;
  std::uint64_t size_ = 0;
};

}  // namespace diemux::gguf
