#include "daemon/cli/open_model.h"

#include <algorithm>
#include <filesystem>

#include "daemon/cli/command.h"
#include "daemon/launch/speculation_options.h"
#include "daemon/owner/account.h"
#include "model/hub/ollama.h"
#include "model/hub/pull.h"

namespace diemux::cli {
namespace {

hub::ModelName parse_name(const std::string& model) {
  try {
    return hub::parse_model_name(model);
  } catch (const hub::Error& error) {
    throw UsageError(error.what());
  }
}

gguf::Folder cache_for(const std::optional<owner::Account>& account) {
  std::optional<hub::CacheOwner> cache_owner;
  if (account) cache_owner = {account->uid, account->gid};
  return hub::open_cache(hub::default_cache_path(), cache_owner);
}

// Making one may need root, and reads nothing. The rest is for after privileges are dropped.
class Source {
 public:
  Source(std::string model, const std::optional<owner::Account>& account)
      : model_(std::move(model)) {
    if (!hub::is_hub_name(model_)) {
      model_ = hub::local_path(model_);
      for (const std::string& path : gguf::shard_paths(model_))
        shards_.push_back(gguf::open_shard(path));
      return;
    }
    name_ = parse_name(model_);
    cache_ = cache_for(account);
  }

  gguf::File open(bool update = false) {
    if (!cache_) return {model_, std::move(shards_)};
    hub::PullOptions options = hub::PullOptions::from_environment();
    options.update = update;
    return hub::open_cached(*cache_, hub::pull(name_, *cache_, options));
  }

  std::shared_ptr<const gguf::File> open_head() const {
    if (!cache_) return nullptr;
    const std::optional<std::string> path = hub::cached_head(name_, *cache_);
    return path ? std::make_shared<const gguf::File>(hub::open_cached(*cache_, *path)) : nullptr;
  }

 private:
  std::string model_;
  std::vector<posix::Fd> shards_;
  hub::ModelName name_;
  std::optional<gguf::Folder> cache_;
};

}  // namespace

gguf::File open_model(const std::string& model, bool update) {
  const std::optional<owner::Account> account = owner::service_account();
  Source source(model, account);
  owner::drop_privileges(account);
  return source.open(update);
}

ModelFiles open_model_files(const launch::ModelOptions& options) {
  launch::check_speculation(options);
  const std::optional<owner::Account> account = owner::service_account();
  Source model(options.model, account);
  std::optional<Source> draft;
  if (!options.draft.empty()) draft.emplace(options.draft, account);
  owner::drop_privileges(account);
  ModelFiles files{.model = std::make_shared<const gguf::File>(model.open())};
  files.head = model.open_head();
  if (draft) files.draft = std::make_shared<const gguf::File>(draft->open());
  return files;
}

std::string with_hub_prefix(const std::string& model) {
  const std::string first = model.substr(0, model.find('/'));
  std::error_code unreadable;
  const bool is_repository = hub::is_path(model) && std::ranges::count(model, '/') == 1 &&
                             hub::is_plain(first) && !model.ends_with(".gguf") &&
                             !std::filesystem::exists(first, unreadable);
  return is_repository ? "hf:" + model : model;
}

gguf::Folder open_cache() {
  const std::optional<owner::Account> account = owner::service_account();
  gguf::Folder cache = cache_for(account);
  owner::drop_privileges(account);
  return cache;
}

}  // namespace diemux::cli
