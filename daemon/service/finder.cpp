#include "daemon/service/finder.h"

#include <filesystem>
#include <set>

#include "model/hub/inventory.h"

namespace diemux::service {
namespace {

namespace fs = std::filesystem;

// A folder may be a whole disk.
constexpr std::size_t kMaxEntries = 2000;

std::set<std::string> first_shards_in(const std::string& folder) {
  std::set<std::string> paths;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied,
                                         error);
  for (std::size_t seen = 0; !error && entry != fs::end(entry) && seen < kMaxEntries; ++seen) {
    const fs::path& path = entry->path();
    if (path.extension() == ".gguf") paths.insert(gguf::shard_paths(path).front());
    entry.increment(error);
  }
  return paths;
}

}  // namespace

std::vector<config::Model> find_models(const config::Config& config,
                                       const launch::Session& session) {
  std::vector<config::Model> models;
  const auto add = [&models](const std::string& source) {
    const std::string name = config::default_model_name(source);
    if (!config::model_name_problem(name).empty()) return;
    models.push_back({.name = name, .options = {.model = source}});
  };
  for (const std::string& folder : config.model_folders) {
    for (const std::string& path : first_shards_in(folder)) add(path);
  }
  if (session.cache()) {
    for (const hub::CachedModel& model : hub::list_cached(*session.cache())) add(model.name);
  }
  return models;
}

}  // namespace diemux::service
