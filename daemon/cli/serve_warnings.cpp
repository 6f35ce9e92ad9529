#include "daemon/cli/serve_warnings.h"

#include <fmt/core.h>

#include "daemon/cli/unprivileged.h"
#include "daemon/launch/choose_rig.h"
#include "daemon/launch/model_options.h"
#include "daemon/owner/account.h"
#include "daemon/service/language.h"
#include "model/hub/ollama.h"
#include "model/hub/progress.h"
#include "model/split/choice.h"

namespace diemux::cli {
namespace {

void warn_if_it_throws(const std::string& subject, const std::function<void()>& step) {
  try {
    step();
  } catch (const std::exception& error) {
    hub::warn_on_stderr(
        fmt::format("on this machine, `serve` would refuse {}: {}", subject, error.what()));
  }
}

void try_model(const config::Model& model, const std::optional<rig::RigInfo>& rig) {
  const launch::ModelOptions& options = model.options;
  std::optional<split::PlanRequest> request;
  if (rig) warn_if_it_throws(model.name, [&] { request = launch::plan_request(*rig, options); });
  if (!options.draft.empty() && !hub::is_hub_name(options.draft)) {
    gguf::open_shard(hub::local_path(options.draft));
  }
  if (hub::is_hub_name(options.model)) return void(hub::parse_model_name(options.model));
  const std::string path = hub::local_path(options.model);
  std::vector<posix::Fd> shards;
  for (const std::string& shard : gguf::shard_paths(path))
    shards.push_back(gguf::open_shard(shard));
  run_unprivileged([&] {
    warn_if_it_throws(model.name, [&] {
      const arch::Model opened(std::make_shared<const gguf::File>(path, std::move(shards)));
      const service::Language language(opened.file(), model.chat_template);
      // The plan would need the drafter too.
      if (request && !request->needs_drafter) split::choose_plan(opened, *request);
    });
  });
}

}  // namespace

void warn_of_what_serve_refuses(const config::Config& config) {
  std::optional<rig::RigInfo> rig;
  warn_if_it_throws("the rig", [&] {
    rig = launch::choose_rig(config.rig);
    if (!rig->refusal.empty()) throw std::runtime_error(rig->refusal);
  });
  if (!config.socket_group.empty()) {
    warn_if_it_throws("the socket", [&] { owner::group_named(config.socket_group); });
  }
  for (const config::Model& model : config.models) {
    warn_if_it_throws(model.name, [&] { try_model(model, rig); });
  }
}

// It builds what `serve` does, so the two cannot come to differ.
void warn_of_what_serve_refuses(const arch::Model& model) {
  try {
    const service::Language language(model.file(), "");
    if (language.chat || !model.facts().generates()) return;
    hub::warn_on_stderr("`serve` would refuse chats: " + language.why_no_chat);
  } catch (const std::runtime_error& error) {
    hub::warn_on_stderr(std::string("`serve` would refuse this model: ") + error.what());
  }
}

}  // namespace diemux::cli
