#include "model/hub/inventory.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <map>
#include <optional>

namespace diemux::hub {
namespace {

using gguf::Folder;

std::optional<Folder> existing(const Folder& parent, const std::string& name) {
  posix::Fd fd(::openat(parent.fd(), name.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!fd) return std::nullopt;
  return Folder(std::move(fd), parent.path_of(name));
}

// From each reference's name to ID/NAME.gguf.
std::map<std::string, std::string> references_of(const Folder& repository) {
  std::map<std::string, std::string> targets;
  const std::optional<Folder> folder = existing(repository, "refs");
  for (const std::string& name : folder ? folder->names() : std::vector<std::string>()) {
    const posix::Fd fd(::openat(folder->fd(), name.c_str(), O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
    std::array<char, 1024> line{};
    if (!fd || ::read(fd.get(), line.data(), line.size() - 1) <= 0) continue;
    const std::string text = line.data();
    if (is_plain(text.substr(0, text.find('/')))) targets[name] = text.substr(0, text.find('\n'));
  }
  return targets;
}

std::string id_of(const std::string& target) {
  return target.substr(0, target.find('/'));
}

// A reference is named QUANT[@REVISION], with each slash of the revision escaped.
std::string suffix_of(const std::string& reference) {
  const std::size_t at = std::min(reference.find('@'), reference.size());
  std::string revision = reference.substr(at);
  for (std::size_t slash = 0; (slash = revision.find("%2F")) != std::string::npos;) {
    revision.replace(slash, 3, "/");
  }
  const std::string quant = reference.substr(0, at);
  return revision + (quant == "default" ? "" : ":" + quant);
}

std::uint64_t bytes_of(const Folder& folder, const std::string& name) {
  struct stat status {};
  const bool is_there = ::fstatat(folder.fd(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
  return is_there && S_ISREG(status.st_mode) ? status.st_size : 0;
}

void list_repository(const Folder& repository, const std::string& id,
                     std::vector<CachedModel>& models) {
  std::map<std::string, std::string> suffixes;  // By target.
  for (const auto& [reference, target] : references_of(repository)) {
    const std::string suffix = suffix_of(reference);
    const auto [entry, is_new] = suffixes.try_emplace(target, suffix);
    if (suffix.size() < entry->second.size()) entry->second = suffix;
  }
  for (const auto& [target, suffix] : suffixes) {
    const std::optional<Folder> folder = existing(repository, id_of(target));
    if (!folder || !repository.has_file(target)) continue;
    CachedModel model{"hf:" + id + suffix, repository.path_of(target)};
    for (const std::string& file : folder->names()) model.bytes += bytes_of(*folder, file);
    models.push_back(std::move(model));
  }
}

// Follows no link.
std::uint64_t remove_tree(const Folder& parent, const std::string& name) {
  std::uint64_t bytes = bytes_of(parent, name);
  const std::optional<Folder> folder = existing(parent, name);
  if (folder) {
    for (const std::string& inner : folder->names()) bytes += remove_tree(*folder, inner);
  }
  if (::unlinkat(parent.fd(), name.c_str(), folder ? AT_REMOVEDIR : 0) != 0 && errno != ENOENT) {
    posix::throw_errno("cannot remove " + parent.path_of(name));
  }
  return bytes;
}

}  // namespace

std::vector<CachedModel> list_cached(const Folder& cache) {
  std::vector<CachedModel> models;
  for (const std::string& owner_name : cache.names()) {
    const std::optional<Folder> owner = existing(cache, owner_name);
    if (!owner) continue;
    for (const std::string& name : owner->names()) {
      const std::optional<Folder> repository = existing(*owner, name);
      if (repository) list_repository(*repository, owner_name + "/" + name, models);
    }
  }
  return models;
}

std::uint64_t remove_cached(const ModelName& name, const Folder& cache) {
  const std::string missing =
      fmt::format("the cache has no such model of hf:{}; see `diemux list`", name.id());
  const std::optional<Folder> owner = existing(cache, name.owner);
  const std::optional<Folder> repository = owner ? existing(*owner, name.repo) : std::nullopt;
  if (!repository) throw Error(missing);
  const posix::Fd lock = repository->open("lock", O_RDWR | O_CREAT | O_NOFOLLOW);
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    throw Error(fmt::format("hf:{} is being pulled; try again when that is over", name.id()));
  }

  const std::map<std::string, std::string> references = references_of(*repository);
  const std::string revision = name.escaped_revision();
  const auto found = references.find((name.quant.empty() ? "default" : name.quant) +
                                     (revision == "main" ? "" : "@" + revision));
  if (found == references.end() && !references.empty()) throw Error(missing);
  std::uint64_t bytes = 0;
  bool is_last = true;
  // The names go first, so that an interruption leaves none without its file.
  for (const auto& [reference, target] : references) {
    if (target == found->second) remove_tree(repository->subfolder("refs"), reference);
    is_last = is_last && target == found->second;
  }
  if (!is_last) return remove_tree(*repository, id_of(found->second));
  // The lock stays, since another pull may be waiting for it.
  for (const std::string& entry : repository->names()) {
    if (entry != "lock") bytes += remove_tree(*repository, entry);
  }
  return bytes;
}

}  // namespace diemux::hub
