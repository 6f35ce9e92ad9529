#include "daemon/cli/open_model.h"

#include "daemon/cli/command.h"
#include "daemon/owner/account.h"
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

}  // namespace

gguf::File open_model(const std::string& model, bool update) {
  const std::optional<owner::Account> account = owner::service_account();
  if (!hub::is_hub_name(model)) {
    std::vector<posix::Fd> shards;
    for (const std::string& path : gguf::shard_paths(model))
      shards.push_back(gguf::open_shard(path));
    owner::drop_privileges(account);
    return {model, std::move(shards)};
  }
  const hub::ModelName name = parse_name(model);
  std::optional<hub::CacheOwner> cache_owner;
  if (account) cache_owner = {account->uid, account->gid};
  const gguf::Folder cache = hub::open_cache(hub::default_cache_path(), cache_owner);
  owner::drop_privileges(account);
  hub::PullOptions options = hub::PullOptions::from_environment();
  options.update = update;
  return hub::open_cached(cache, hub::pull(name, cache, options));
}

}  // namespace diemux::cli
