#include "daemon/owner/model_folders.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <stdexcept>

namespace diemux::owner {
namespace {

namespace fs = std::filesystem;

bool is_below(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

bool is_below_any(const fs::path& path, std::span<const std::string> folders) {
  return std::any_of(folders.begin(), folders.end(), [&](const std::string& folder) {
    std::error_code missing;
    return is_below(path, fs::absolute(folder).lexically_normal()) ||
           is_below(path, fs::canonical(folder, missing));
  });
}

}  // namespace

posix::Fd open_in_model_folders(std::span<const std::string> folders, const std::string& path) {
  const std::string refusal = fmt::format(
      "{} is not a .gguf file in one of the model folders; move it there, or add its folder", path);
  const fs::path named = fs::absolute(path).lexically_normal();
  if (named.extension() != ".gguf" || !is_below_any(named, folders))
    throw std::runtime_error(refusal);

  // O_PATH pins the file without opening it, so what is checked is what is opened.
  const posix::Fd pinned(open(named.c_str(), O_PATH | O_CLOEXEC));
  if (!pinned) posix::throw_errno(fmt::format("cannot open {}", path));
  const fs::path handle = fmt::format("/proc/self/fd/{}", pinned.get());
  if (!fs::is_regular_file(handle) || !is_below_any(fs::read_symlink(handle), folders)) {
    throw std::runtime_error(refusal);
  }
  posix::Fd file(open(handle.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) posix::throw_errno(fmt::format("cannot open {}", path));
  return file;
}

}  // namespace diemux::owner
