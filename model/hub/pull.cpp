#include "model/hub/pull.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <set>
#include <thread>

#include "model/convert/convert.h"
#include "model/convert/safetensors.h"
#include "model/convert/settings.h"
#include "model/gguf/io.h"
#include "model/hub/choice.h"
#include "model/hub/credentials.h"
#include "model/hub/digest.h"
#include "model/hub/download.h"
#include "model/hub/head.h"

namespace diemux::hub {
namespace {

using gguf::Folder;

// QUANT is in upper case, so no other reference has the default's name.
std::string reference_name(const std::string& quant, const std::string& revision) {
  return (quant.empty() ? "default" : quant) + (revision == "main" ? "" : "@" + revision);
}

bool is_whole(const Folder& cache, const std::string& path) {
  try {
    open_cached(cache, path);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

// Writes nothing, so that a read-only cache works.
std::optional<std::string> follow(const ModelName& name, const Folder& cache,
                                  const std::string& within_repository) {
  constexpr std::uint64_t kMaxReferenceBytes = 1024;
  const std::string reference = name.id() + "/" + within_repository;
  if (!cache.has_file(reference)) return std::nullopt;
  const posix::Fd fd = cache.open(reference, O_RDONLY);
  std::string target(std::min(kMaxReferenceBytes, gguf::file_bytes(fd.get(), reference)), '\0');
  gguf::read_exactly(fd.get(), reference, 0, std::as_writable_bytes(std::span(target)));
  const std::string path = cache.path_of(name.id() + "/" + target.substr(0, target.find('\n')));
  if (target.find("/.") != std::string::npos || target.starts_with('.') || !is_whole(cache, path))
    return std::nullopt;
  return path;
}

std::optional<std::string> find_cached(const ModelName& name, const Folder& cache) {
  return follow(name, cache, "refs/" + reference_name(name.quant, name.escaped_revision()));
}

// The ID of ".../ID/NAME.gguf".
std::string id_of(const std::string& path) {
  return std::filesystem::path(path).parent_path().filename();
}

// Names the folder of these files by their content, so a commit that changes others costs nothing.
std::string content_id(const std::vector<RemoteFile>& files, const std::string& salt = "") {
  Digest digest(Digest::Kind::kSha256);
  digest.add(salt);
  for (const RemoteFile& file : files) digest.add(file.checksum + " " + file.name() + "\n");
  return digest.hex().substr(0, 16);
}

// One pull of a repository, under its lock.
class Pull {
 public:
  Pull(const ModelName& name, const Folder& cache, const PullOptions& options)
      : name_(name),
        cache_(cache),
        on_progress_(options.on_progress ? options.on_progress : [](const Progress&) {}),
        on_warning_(options.on_warning ? options.on_warning : [](const std::string&) {}),
        http_(options.endpoint, options.token),
        listing_(list_repository(http_, name, on_progress_)),
        choice_(choose(listing_, name.quant)),
        repository_(cache.subfolder(name.owner).subfolder(name.repo)) {}

  std::string run() {
    const posix::Fd lock = take_lock();
    const std::string target =
        choice_.shards.empty() ? convert_checkpoint() : fetch(choice_.shards);
    std::string path = repository_.path_of(target);
    // Before the references, so that an interrupted pull comes back for the rest of the head.
    if (const gguf::File model = open_cached(cache_, path); lacks_head(model)) try_head(model);
    // Under the commit too, so that pinning what has been pulled needs no network.
    for (const std::string& revision : std::set{name_.escaped_revision(), listing_.revision}) {
      for (const std::string& quant : std::set{name_.quant, choice_.quant}) {
        write_reference("refs", reference_name(quant, revision), target);
      }
    }
    return path;
  }

 private:
  posix::Fd take_lock() const {
    posix::Fd lock = repository_.open("lock", O_RDWR | O_CREAT | O_NOFOLLOW);
    while (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) posix::throw_errno("cannot lock " + repository_.path());
      on_progress_({"waiting for another pull of " + name_.id()});
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
    return lock;
  }

  void write_reference(const std::string& folder, const std::string& name,
                       const std::string& target) const {
    const Folder references = repository_.subfolder(folder);
    gguf::PendingFile file(references, name);
    const std::string line = target + "\n";
    file.append(std::as_bytes(std::span(line)));
    file.commit();
  }

  std::string fetch(const std::vector<RemoteFile>& shards) {
    const std::string id = content_id(shards);
    download(http_, listing_, shards, repository_.subfolder(id), on_progress_);
    return id + "/" + shards.front().name();
  }

  // The model works without a head. What `on_progress_` throws to cancel is not caught.
  void try_head(const gguf::File& model) {
    const std::optional<RemoteFile> head = choose_head(listing_, choice_);
    if (!head) return;
    const auto warn = [&](const std::exception& error) {
      on_warning_(
          fmt::format("hf:{} will run without the MTP head {}: {}. `pull --update` tries again",
                      name_.id(), gguf::printable(head->path), error.what()));
    };
    try {
      const std::string target = fetch({*head});
      require_head_of(model, open_cached(cache_, repository_.path_of(target)));
      write_reference("heads", id_of(model.path()), target);
    } catch (const Error& error) {
      warn(error);
    } catch (const gguf::Error& error) {
      warn(error);
    } catch (const std::system_error& error) {
      warn(error);
    }
  }

  std::string convert_checkpoint() {
    std::vector<RemoteFile> settings;
    std::vector<RemoteFile> inputs;
    for (const RemoteFile& file : listing_.files) {
      if (file.path == "model.safetensors.index.json" && listing_.has("model.safetensors"))
        continue;
      if (convert::is_settings_file(file.path) && file.path != convert::kPoolingFile)
        settings.push_back(file);
      if (convert::is_settings_file(file.path) || file.path.ends_with(".safetensors"))
        inputs.push_back(file);
    }
    const std::string id = content_id(inputs, std::to_string(convert::kVersion));
    const std::string name = fmt::format("{}-{}.gguf", name_.repo, choice_.quant);
    const Folder folder = repository_.subfolder(id);
    if (is_whole(cache_, folder.path_of(name))) return id + "/" + name;

    const Folder source = folder.subfolder("source");
    fetch_checkpoint(settings, source);
    gguf::PendingFile file(folder, name);
    convert::convert(
        convert::Checkpoint(source, name_.id()), choice_.quant, file,
        [&](std::uint64_t done_bytes, std::uint64_t total_bytes) {
          on_progress_({"converting to " + choice_.quant, done_bytes, total_bytes});
        },
        on_warning_);
    file.commit();
    ::unlinkat(source.fd(), convert::kPoolingFile, 0);
    ::unlinkat(source.fd(), pooling_folder().c_str(), AT_REMOVEDIR);
    for (const std::string& input : source.names()) ::unlinkat(source.fd(), input.c_str(), 0);
    ::unlinkat(folder.fd(), "source", AT_REMOVEDIR);
    return id + "/" + name;
  }

  static std::string pooling_folder() {
    return std::filesystem::path(convert::kPoolingFile).parent_path();
  }

  // The small files come first, so that a model we cannot convert is refused before its weights.
  void fetch_checkpoint(const std::vector<RemoteFile>& settings, const Folder& source) {
    download(http_, listing_, settings, source, on_progress_);
    if (listing_.has(convert::kPoolingFile)) {
      download(http_, listing_, {listing_.file(convert::kPoolingFile)},
               source.subfolder(pooling_folder()), on_progress_);
    }
    const convert::Checkpoint checkpoint(source, name_.id());
    convert::read_settings(checkpoint);
    std::vector<RemoteFile> weights;
    for (const std::string& path : convert::weight_files(checkpoint))
      weights.push_back(listing_.file(path));
    download(http_, listing_, weights, source, on_progress_);
  }

  const ModelName& name_;
  const Folder& cache_;
  OnProgress on_progress_;
  OnWarning on_warning_;
  Http http_;
  Listing listing_;
  Choice choice_;
  Folder repository_;
};

}  // namespace

PullOptions PullOptions::from_environment() {
  PullOptions options{.token = find_token(),
                      .is_offline = hub::is_offline(),
                      .on_progress = progress_on_stderr(),
                      .on_warning = warn_on_stderr};
  if (std::string endpoint = environment("HF_ENDPOINT"); !endpoint.empty())
    options.endpoint = std::move(endpoint);
  return options;
}

std::string pull(const ModelName& name, const Folder& cache, const PullOptions& options) {
  try {
    const std::optional<std::string> cached = find_cached(name, cache);
    if (cached && options.update && options.is_offline && options.on_warning) {
      options.on_warning("HF_HUB_OFFLINE is set, so the cached model is not updated");
    }
    if (cached && (!options.update || options.is_offline)) return *cached;
    if (options.is_offline) {
      throw Error(fmt::format("this model of hf:{} is not in the cache, and HF_HUB_OFFLINE is set",
                              name.id()));
    }
    return Pull(name, cache, options).run();
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::permission_denied) throw;
    throw Error(fmt::format("{}; run `chown -R {} {}`, or set DIEMUX_CACHE to another folder",
                            error.what(), ::geteuid(), cache.path()));
  }
}

std::optional<std::string> cached_head(const ModelName& name, const Folder& cache) {
  const std::optional<std::string> model = find_cached(name, cache);
  return model ? follow(name, cache, "heads/" + id_of(*model)) : std::nullopt;
}

std::string resolve_model(const std::string& model, const Folder& cache,
                          const PullOptions& options) {
  return is_hub_name(model) ? pull(parse_model_name(model), cache, options) : model;
}

}  // namespace diemux::hub
