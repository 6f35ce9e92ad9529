#include "model/gguf/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

namespace diemux::gguf {

Folder::Folder(const std::string& path) : Folder(current().open(path, O_DIRECTORY), path) {}

const Folder& Folder::current() {
  static const Folder folder(posix::Fd(), "");
  return folder;
}

int Folder::fd() const {
  return fd_ ? fd_.get() : AT_FDCWD;
}

std::string Folder::path_of(const std::string& name) const {
  return path_.empty() || path_.ends_with('/') ? path_ + name : path_ + "/" + name;
}

bool Folder::has_file(const std::string& name) const {
  struct stat status {};
  return ::fstatat(fd(), name.c_str(), &status, 0) == 0 && S_ISREG(status.st_mode);
}

std::vector<std::string> Folder::names() const {
  posix::Fd own = open(".", O_DIRECTORY);
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::fdopendir(own.get()), ::closedir);
  if (!listing) posix::throw_errno("cannot list " + path_);
  own.release();
  std::vector<std::string> found;
  while (const dirent* entry = ::readdir(listing.get())) {
    const std::string name = entry->d_name;
    if (name != "." && name != "..") found.push_back(name);
  }
  std::sort(found.begin(), found.end());
  return found;
}

posix::Fd Folder::open(const std::string& name, int flags) const {
  posix::Fd opened(::openat(fd(), name.c_str(), flags | O_CLOEXEC | O_NOCTTY, 0666));
  if (!opened) posix::throw_errno("cannot open " + path_of(name));
  return opened;
}

Folder Folder::subfolder(const std::string& name) const {
  if (::mkdirat(fd(), name.c_str(), 0777) != 0 && errno != EEXIST) {
    posix::throw_errno("cannot create " + path_of(name));
  }
  return {open(name, O_DIRECTORY | O_NOFOLLOW), path_of(name)};
}

}  // namespace diemux::gguf
