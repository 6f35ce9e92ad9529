#include "model/gguf/io.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "barswap/posix/fd.h"
#include "model/gguf/metadata.h"

namespace diemux::gguf {

std::uint64_t file_bytes(int fd, const std::string& path) {
  struct stat status {};
  if (::fstat(fd, &status) != 0) posix::throw_errno("cannot examine " + path);
  if (S_ISDIR(status.st_mode)) {
    throw Error(path +
                " is a folder; name a GGUF file, or convert a checkpoint first: diemux pull FOLDER "
                "--out FILE");
  }
  if (!S_ISREG(status.st_mode)) throw Error(path + " is a device or a pipe, not a model file");
  return status.st_size;
}

void read_exactly(int fd, const std::string& path, std::uint64_t offset, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t got = ::pread(fd, out.data(), out.size(), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) posix::throw_errno("cannot read " + path);
    if (got == 0) throw Error(path + " became shorter while it was being read");
    offset += got;
    out = out.subspan(got);
  }
}

void write_exactly(int fd, const std::string& path, std::uint64_t offset,
                   std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t put = ::pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) posix::throw_errno("cannot write " + path);
    offset += put;
    bytes = bytes.subspan(put);
  }
}

void require_space(int fd, const std::string& path, std::uint64_t bytes) {
  struct statvfs disk {};
  // Some file systems report no sizes; a write will tell.
  if (::fstatvfs(fd, &disk) != 0 || disk.f_blocks == 0) return;
  const std::uint64_t available = std::uint64_t{disk.f_bavail} * disk.f_frsize;
  if (bytes <= available) return;
  throw Error(fmt::format("{} needs {} MiB, and its disk has {} MiB free; make room or use another",
                          path, (bytes >> 20) + 1, available >> 20));
}

std::string_view explain_impostor(std::string_view start) {
  if (start.empty()) return "it is empty; download it again";
  if (start.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer; run `git lfs pull`, or name the model as hf:OWNER/REPO";
  }
  start.remove_prefix(std::min(start.size(), start.find_first_not_of(" \t\r\n\xEF\xBB\xBF")));
  for (const std::string_view tag :
       {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<head", "<?xml"}) {
    if (start.starts_with(tag)) {
      return "it is an HTML page; download from the file's /resolve/ link, not /blob/, or name the "
             "model as hf:OWNER/REPO";
    }
  }
  return {};
}

std::string printable(std::string_view text) {
  constexpr std::size_t kMaxBytes = 200;
  std::string shown(text.substr(0, kMaxBytes));
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return text.size() > kMaxBytes ? shown + "..." : shown;
}

}  // namespace diemux::gguf
