#include "model/hub/cache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "model/hub/credentials.h"
#include "model/hub/name.h"

namespace diemux::hub {
namespace {

// The layout's version is in the name, so that another can live beside it.
constexpr const char* kLayoutFolder = "models-v1";

// Only our own folder changes hands, never the one that the user named; nor one that a user owns.
void hand_over(const gguf::Folder& folder, CacheOwner owner) {
  struct stat status {};
  if (::fstat(folder.fd(), &status) != 0) posix::throw_errno("cannot examine " + folder.path());
  if (status.st_uid != 0 || ::fchown(folder.fd(), owner.uid, owner.gid) == 0) return;
  // A read-only disk still gives its models, and one without owners may be open to all.
  if (errno != EROFS && errno != EPERM) posix::throw_errno("cannot hand over " + folder.path());
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string default_cache_path() {
  if (std::string chosen = environment("DIEMUX_CACHE"); !chosen.empty()) return chosen;
  if (::geteuid() == 0) return "/var/cache/diemux";
  if (const std::string xdg = environment("XDG_CACHE_HOME"); xdg.starts_with('/'))
    return xdg + "/diemux";
  if (const std::string home = environment("HOME"); !home.empty()) return home + "/.cache/diemux";
  throw Error("there is no place for the model cache: set DIEMUX_CACHE or HOME");
}

gguf::Folder open_cache(const std::string& path, std::optional<CacheOwner> owner) {
  find_token();
  try {
    std::filesystem::create_directories(path);
    gguf::Folder cache = gguf::Folder(std::filesystem::absolute(path)).subfolder(kLayoutFolder);
    if (owner) hand_over(cache, *owner);
    return cache;
  } catch (const std::system_error& error) {
    throw Error(
        fmt::format("cannot use {} as the model cache: {}; set DIEMUX_CACHE to another folder",
                    path, error.code().message()));
  }
}

gguf::File open_cached(const gguf::Folder& cache, const std::string& path) {
  const std::string prefix = cache.path_of("");
  if (!path.starts_with(prefix)) return gguf::File(path);
  return gguf::File(path, [&](const std::string& shard) {
    return cache.open(shard.substr(prefix.size()), O_RDONLY | O_NONBLOCK);
  });
}

}  // namespace diemux::hub
