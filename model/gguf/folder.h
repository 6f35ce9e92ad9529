#pragma once

#include <string>
#include <vector>

#include "barswap/posix/fd.h"

namespace diemux::gguf {

// An open folder. It stays usable after the process has lost the right to walk the path to it.
class Folder {
 public:
  explicit Folder(const std::string& path);
  Folder(posix::Fd fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}
  // Where relative paths start.
  static const Folder& current();

  int fd() const;
  const std::string& path() const { return path_; }
  std::string path_of(const std::string& name) const;

  bool has_file(const std::string& name) const;
  std::vector<std::string> names() const;
  // Takes open(2)'s flags. Throws.
  posix::Fd open(const std::string& name, int flags) const;
  // Creates the folder if it is missing, and follows no symbolic link.
  Folder subfolder(const std::string& name) const;

 private:
  posix::Fd fd_;
  std::string path_;
};

}  // namespace diemux::gguf
