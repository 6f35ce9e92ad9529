#include "daemon/launch/session.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "daemon/launch/drafting.h"

namespace diemux::launch {

std::shared_ptr<const gguf::File> Session::open_file(const std::string& name,
                                                     const hub::OnProgress& on_progress,
                                                     bool may_download) const {
  if (!hub::is_hub_name(name)) {
    const gguf::Opener through_owner = [this](const std::string& path) {
      return rig_.open_model_file(path);
    };
    return std::make_shared<const gguf::File>(find_file(name), through_owner);
  }
  if (!cache_) throw std::runtime_error("the daemon could not open the cache's folder");
  if (!may_download || !is_granted(name)) {
    const hub::ModelName parsed = hub::parse_model_name(name);
    try {
      const std::string path = hub::pull(parsed, *cache_, {.is_offline = true});
      return std::make_shared<const gguf::File>(hub::open_cached(*cache_, path));
    } catch (const hub::Error&) {
      throw std::runtime_error(
          fmt::format("{0} is not in the daemon's cache folder, {1}; run `diemux pull {0}` first",
                      name, cache_->path()));
    }
  }
  hub::PullOptions options = hub::PullOptions::from_environment();
  options.on_progress = on_progress;
  options.on_warning = [](const std::string& text) { spdlog::warn("{}", text); };
  const std::string path = hub::resolve_model(name, *cache_, options);
  return std::make_shared<const gguf::File>(hub::open_cached(*cache_, path));
}

arch::Model Session::open_model(const std::string& name, const hub::OnProgress& on_progress) const {
  return arch::Model(open_file(name, on_progress));
}

arch::Model Session::open_model(const ModelOptions& options, const hub::OnProgress& on_progress,
                                bool may_download) const {
  const arch::Model model(open_file(options.model, on_progress, may_download));
  return with_drafter(
      model, options, open_head(options.model),
      options.draft.empty() ? nullptr : open_file(options.draft, on_progress, may_download));
}

std::shared_ptr<const gguf::File> Session::open_head(const std::string& name) const {
  if (!hub::is_hub_name(name) || !cache_) return nullptr;
  const std::optional<std::string> path = hub::cached_head(hub::parse_model_name(name), *cache_);
  return path ? std::make_shared<const gguf::File>(hub::open_cached(*cache_, *path)) : nullptr;
}

bool Session::is_granted(const std::string& name) const {
  return std::ranges::find(granted_models_, name) != granted_models_.end();
}

// The owner decides what may be opened. This only finds the folder that a bare name is in.
std::string Session::find_file(const std::string& name) const {
  if (is_granted(name) || name.starts_with('/')) return name;
  for (const std::string& folder : model_folders_) {
    std::string path = fmt::format("{}/{}", folder, name);
    try {
      rig_.open_model_file(path);
    } catch (const std::exception&) {
      continue;
    }
    return path;
  }
  throw std::runtime_error(fmt::format("no model folder has a GGUF file named {}", name));
}

}  // namespace diemux::launch
