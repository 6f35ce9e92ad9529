// The commands `list` and `rm`.

#include <fmt/core.h>

#include <algorithm>
#include <iostream>
#include <memory>

#include "daemon/cli/command.h"
#include "daemon/cli/open_model.h"
#include "daemon/client/terminal.h"
#include "model/hub/inventory.h"

namespace diemux::cli {
namespace {

std::string in_mib(std::uint64_t bytes) {
  return fmt::format("{} MiB", (bytes + (1 << 20) - 1) >> 20);
}

int list() {
  const gguf::Folder cache = open_cache();
  const std::vector<hub::CachedModel> models = hub::list_cached(cache);
  if (models.empty()) std::cerr << cache.path() << " has no models; `diemux pull` fetches one\n";
  std::size_t width = 0;
  for (const hub::CachedModel& model : models) width = std::max(width, model.name.size());
  for (const hub::CachedModel& model : models) {
    const std::string file = model.path.substr(model.path.rfind('/') + 1);
    std::cout << client::printable(
        fmt::format("{:{}}  {:>10}  {}\n", model.name, width, in_mib(model.bytes), file));
  }
  return kExitSuccess;
}

int remove(const std::vector<std::string>& models) {
  std::vector<hub::ModelName> names;
  for (const std::string& model : models) {
    try {
      names.push_back(hub::parse_model_name(hub::is_hub_name(model) ? model : "hf:" + model));
    } catch (const hub::Error&) {
      throw UsageError(model + " is not a name that `diemux list` would show");
    }
  }
  const gguf::Folder cache = open_cache();
  for (std::size_t i = 0; i < names.size(); ++i) {
    std::cout << fmt::format("{}: {} freed\n", models[i],
                             in_mib(hub::remove_cached(names[i], cache)));
  }
  return kExitSuccess;
}

Command describe_list() {
  return {"list", "List the models in the cache", {}, list};
}

Command describe_rm() {
  const auto models = std::make_shared<std::vector<std::string>>();
  return {"rm",
          "Delete models from the cache",
          {{"MODEL", models.get(), "As `diemux list` names it", /*required=*/true}},
          [models] { return remove(*models); }};
}

const Registration kList(describe_list);
const Registration kRm(describe_rm);

}  // namespace
}  // namespace diemux::cli
