#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>

#include "daemon/client/commands.h"
#include "daemon/client/terminal.h"
#include "model/hub/progress.h"

namespace diemux::client {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

// Null if the daemon has no such model.
Json status_of(const Client& client, const std::string& name) {
  const Json status = client.get("/status");
  for (const Json& model : status.at("models")) {
    if (model.at("name") == name) return model;
  }
  return nullptr;
}

// The daemon does not know the folder that this command runs in.
std::string for_daemon(const std::string& source) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(source, ignored)) return source;
  return std::filesystem::absolute(source).lexically_normal();
}

Json request_for(const LoadOptions& options) {
  Json request = {{"model", for_daemon(options.model)}};
  if (!options.name.empty()) request["name"] = options.name;
  if (options.dies) request["dies"] = *options.dies;
  if (!options.die_ids.empty()) request["die_ids"] = options.die_ids;
  if (options.context) request["ctx"] = *options.context;
  if (!options.kv.empty()) request["kv"] = options.kv;
  if (!options.speculate.empty()) request["speculate"] = options.speculate;
  if (!options.draft.empty()) request["draft"] = for_daemon(options.draft);
  if (options.draft_tokens) request["draft_tokens"] = *options.draft_tokens;
  if (!options.split.empty()) request["split"] = options.split;
  if (options.ranks) request["ranks"] = *options.ranks;
  return request;
}

}  // namespace

void load(const Client& client, const LoadOptions& options) {
  catch_interrupts();
  const std::string name = client.post("/control/load", request_for(options)).at("name");
  const hub::OnProgress show = hub::progress_on_stderr();
  while (sleep_for(kPollInterval)) {
    const Json model = status_of(client, name);
    if (model.is_null()) throw std::runtime_error(name + " was unloaded before it was ready");
    if (model.at("state") == "ready") {
      std::cout << name << '\n';
      return;
    }
    if (model.at("state") == "failed") {
      unload(client, name);
      throw std::runtime_error(model.at("error").get<std::string>());
    }
    if (model.contains("progress")) {
      const Json& progress = model["progress"];
      show({progress.at("activity"), progress.at("done_bytes"), progress.at("total_bytes")});
    }
  }
  unload(client, name);
  throw std::runtime_error("loading was cancelled");
}

void unload(const Client& client, const std::string& model) {
  const std::string name = client.post("/control/unload", {{"model", model}}).at("name");
  while (!status_of(client, name).is_null()) {
    if (!sleep_for(kPollInterval)) throw std::runtime_error(name + " is still unloading");
  }
}

std::optional<std::map<std::uint32_t, std::string>> die_addresses(const Client& client) {
  try {
    const Json status = client.get("/status");
    std::map<std::uint32_t, std::string> addresses;
    for (const char* list : {"dies", "spare_dies", "unusable_dies"}) {
      for (const Json& die : status.at(list)) addresses[die.at("index")] = die.at("address");
    }
    return addresses;
  } catch (const NoDaemon&) {
    return std::nullopt;
  }
}

void set_die_enabled(const Client& client, std::uint32_t index, bool enabled) {
  client.post("/control/die", {{"index", index}, {"enabled", enabled}});
}

}  // namespace diemux::client
