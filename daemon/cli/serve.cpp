#include "daemon/api/serve.h"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <memory>
#include <set>
#include <sstream>

#include "daemon/api/defaults.h"
#include "daemon/cli/command.h"
#include "daemon/cli/model_options.h"
#include "daemon/cli/serve_warnings.h"
#include "daemon/launch/choose_rig.h"
#include "daemon/launch/launch.h"
#include "daemon/launch/speculation_options.h"
#include "daemon/launch/split_options.h"

namespace diemux::cli {
namespace {

constexpr std::uint32_t kNotGiven = UINT32_MAX;
// The numbers that both a flag and the file can set.
constexpr std::array kRigCounts = {
    &launch::RigOptions::die_timeout_s, &launch::RigOptions::temp_slow_c,
    &launch::RigOptions::temp_stop_c,   &launch::RigOptions::gpu_power_limit_w,
    &launch::RigOptions::threads,       &launch::RigOptions::recovery_timeout_s};

launch::RigOptions no_rig_flags() {
  launch::RigOptions flags{
      .rig = "", .backend = "", .overlap = "", .standby = "", .peer_writes = ""};
  for (const auto count : kRigCounts) flags.*count = kNotGiven;
  return flags;
}

// Empty text and kNotGiven stand for a flag that was not given.
struct Arguments {
  std::string config_file;
  std::string api_key_file;
  std::string chat_template_file;
  bool check = false;
  config::Config flags{.rig = no_rig_flags()};
  config::Model model;
};

void prefer(const std::string& flag, std::string& setting) {
  if (!flag.empty()) setting = flag;
}

launch::RigOptions merge(launch::RigOptions flags, const launch::RigOptions& file) {
  if (flags.rig.empty()) flags.rig = file.rig;
  if (flags.backend.empty()) flags.backend = file.backend;
  if (flags.overlap.empty()) flags.overlap = file.overlap;
  if (flags.standby.empty()) flags.standby = file.standby;
  if (flags.peer_writes.empty()) flags.peer_writes = file.peer_writes;
  for (const auto count : kRigCounts) {
    if (flags.*count == kNotGiven) flags.*count = file.*count;
  }
  if (flags.gpu_clocks.empty()) flags.gpu_clocks = file.gpu_clocks;
  flags.gpu_persistence = flags.gpu_persistence || file.gpu_persistence;
  return flags;
}

bool chooses_speculation(const launch::ModelOptions& options) {
  return options.speculate != launch::ModelOptions().speculate || !options.draft.empty() ||
         options.draft_tokens;
}

bool chooses_split(const launch::ModelOptions& options) {
  return options.split != launch::ModelOptions().split || options.ranks;
}

std::optional<config::Model> model_of(const Arguments& arguments) {
  config::Model model = arguments.model;
  const launch::ModelOptions& options = model.options;
  if (options.model.empty()) {
    const config::Model defaults;
    if (options.dies || !options.die_ids.empty() || options.context || !model.name.empty() ||
        options.kv != defaults.options.kv || model.parallel || model.queue != defaults.queue ||
        !arguments.chat_template_file.empty() || chooses_speculation(options) ||
        chooses_split(options)) {
      throw UsageError("a model's flags need --model; in a configuration file, use [[model]] keys");
    }
    return std::nullopt;
  }
  launch::check_speculation(options);
  launch::check_split(options);
  if (model.name.empty()) model.name = config::default_model_name(options.model);
  if (const std::string problem = config::model_name_problem(model.name); !problem.empty()) {
    throw UsageError("the model's name, which --name sets, " + problem);
  }
  if (model.parallel == 0U || model.parallel > config::kMaxParallel) {
    throw UsageError(fmt::format("--parallel must be from 1 to {}", config::kMaxParallel));
  }
  if (model.queue == 0 || model.queue > config::kMaxQueue) {
    throw UsageError(fmt::format("--queue must be from 1 to {}", config::kMaxQueue));
  }
  if (!arguments.chat_template_file.empty()) {
    model.chat_template = config::read_text_file(arguments.chat_template_file);
  }
  return model;
}

// What is wrong on any machine.
void check_model(const config::Model& model) {
  api::check_defaults(model);
  std::set<std::string> ids;
  for (const std::string& list : model.options.die_ids) {
    std::istringstream names(list);
    for (std::string id; std::getline(names, id, ',');) {
      if (ids.insert(launch::canonical_address(id)).second) continue;
      throw UsageError(fmt::format("{}: die {} is named twice", model.name, id));
    }
  }
  if (!ids.empty() && model.options.dies > ids.size()) {
    throw UsageError(model.name + ": --dies asks for more dies than --die-ids names");
  }
}

config::Config settings_of(const Arguments& arguments) {
  const config::Config& flags = arguments.flags;
  config::Config config;
  if (!arguments.config_file.empty()) config = config::read_config(arguments.config_file);
  prefer(flags.socket, config.socket);
  prefer(flags.socket_group, config.socket_group);
  prefer(config::listen_address(flags.listen), config.listen);
  if (config.socket.empty()) config.socket = config::default_socket();
  config.rig = merge(flags.rig, config.rig);
  if (config.rig.recovery_timeout_s > launch::kMaxRecoveryTimeoutS) {
    throw UsageError(
        fmt::format("--recovery-timeout is from 0 to {} seconds", launch::kMaxRecoveryTimeoutS));
  }
  for (const std::string& folder : flags.model_folders) {
    config.model_folders.push_back(std::filesystem::absolute(folder).lexically_normal());
  }
  for (const std::string& origin : flags.allowed_origins) {
    const std::string problem = config::origin_problem(origin);
    if (!problem.empty()) throw UsageError("--allow-origin " + problem);
    config.allowed_origins.push_back(origin);
  }
  if (const std::string& file = arguments.api_key_file; !file.empty()) {
    config.api_keys = config::parse_api_keys(config::read_text_file(file), file);
  } else if (const char* key = std::getenv("DIEMUX_API_KEY");
             key != nullptr && config.api_keys.empty()) {
    config.api_keys = config::parse_api_keys(key, "DIEMUX_API_KEY");
  }
  if (const auto model = model_of(arguments)) config.models = {*model};
  for (const config::Model& model : config.models) check_model(model);
  config.load_unlisted = config.load_unlisted || flags.load_unlisted;

  if (config.models.empty() && config.model_folders.empty() && !config.load_unlisted) {
    throw UsageError(
        "there is nothing to serve: give --model, --model-folder, or a --config with a [[model]]");
  }
  if (!config.listen.empty() && !config::is_loopback(config.listen) && config.api_keys.empty()) {
    throw UsageError(fmt::format(
        "{} is beyond loopback, so it needs an API key: give --api-key-file, or set DIEMUX_API_KEY",
        config.listen));
  }
  return config;
}

void print(const config::Config& config) {
  std::cout << fmt::format("socket {}\nrig {}, backend {}, overlap {}\n", config.socket,
                           config.rig.rig, config.rig.backend, config.rig.overlap);
  const launch::RigOptions& rig = config.rig;
  std::cout << fmt::format(
      "die_timeout {}, temp_slow {}, temp_stop {}\n"
      "gpu_clocks [{}], gpu_power_limit {}, gpu_persistence {}\n",
      rig.die_timeout_s, rig.temp_slow_c, rig.temp_stop_c, fmt::join(rig.gpu_clocks, ","),
      rig.gpu_power_limit_w > 0 ? std::to_string(rig.gpu_power_limit_w) : "off",
      rig.gpu_persistence);
  std::cout << fmt::format("recovery_timeout {}\n", rig.recovery_timeout_s);
  if (rig.standby != "auto") std::cout << fmt::format("standby {}\n", rig.standby);
  if (rig.peer_writes != "auto") std::cout << fmt::format("peer_writes {}\n", rig.peer_writes);
  if (!config.listen.empty()) {
    std::cout << fmt::format("listen {}, API keys: {}\n", config.listen, config.api_keys.size());
  }
  for (const std::string& origin : config.allowed_origins) std::cout << "origin " << origin << '\n';
  for (const std::string& folder : config.model_folders) std::cout << "folder " << folder << '\n';
  if (config.load_unlisted) std::cout << "load_unlisted true\n";
  for (const config::Model& model : config.models) {
    const launch::ModelOptions& options = model.options;
    const auto or_auto = [](auto count) { return count ? std::to_string(*count) : "auto"; };
    std::cout << fmt::format("model {}: {}, dies {}, die_ids [{}], ctx {}, kv {}\n", model.name,
                             options.model, or_auto(options.dies), fmt::join(options.die_ids, ","),
                             or_auto(options.context), options.kv);
    if (!model.aliases.empty())
      std::cout << fmt::format("  aliases [{}]\n", fmt::join(model.aliases, ","));
    if (!model.preload) std::cout << "  preload false\n";
    if (chooses_split(options)) {
      std::cout << fmt::format("  split {}, ranks {}\n", options.split, or_auto(options.ranks));
    }
    if (!chooses_speculation(options)) continue;
    std::cout << fmt::format("  speculate {}, draft {}, draft_tokens {}\n", options.speculate,
                             options.draft.empty() ? "none" : options.draft,
                             or_auto(options.draft_tokens));
  }
}

int run(const Arguments& arguments) {
  const config::Config config = settings_of(arguments);
  if (arguments.check) {
    print(config);
    std::cout << std::flush;
    warn_of_what_serve_refuses(config);
    return kExitSuccess;
  }
  const launch::Grants grants{.models = config.sources(),
                              .model_folders = config.model_folders,
                              .socket_path = config.socket,
                              .socket_group = config.socket_group,
                              .listen = config.listen,
                              .restart = true,
                              .cache = true};
  return launch::run_server(config.rig, grants, [&config](launch::Session& session) {
    api::serve(session, config);
    return kExitSuccess;
  });
}

Command describe() {
  const auto arguments = std::make_shared<Arguments>();
  config::Config& flags = arguments->flags;
  config::Model& model = arguments->model;
  std::vector<Option> options = {
      {"MODEL", &model.options.model, "The same as --model"},
      {"--config", &arguments->config_file, "A TOML file of settings, which flags override"},
      {"--check", &arguments->check, "Check and print the settings, and start nothing"},
      {"--socket", &flags.socket, "Where to listen (default: " + config::default_socket() + ")"},
      {"--socket-group", &flags.socket_group, "The group that may use the socket"},
      {"--listen", &flags.listen, "Listen on TCP too, at HOST:PORT, or at a PORT of 127.0.0.1"},
      {"--api-key-file", &arguments->api_key_file, "The keys for TCP, one to a line"},
      {"--allow-origin", &flags.allowed_origins, "A web page's origin that needs no key"},
      {"--model-folder", &flags.model_folders, "A folder that `diemux load` may load from"},
      {"--load-unlisted", &flags.load_unlisted,
       "Let requests load any model in those folders or in the cache"},
      {"--name", &model.name, "What requests call the model (default: after its file)"},
      {"--parallel", &model.parallel, "Requests that run at once (default: 8, or 2 a die)"},
      {"--queue", &model.queue, "Requests that may wait (default 64)"},
      {"--recovery-timeout", &flags.rig.recovery_timeout_s,
       "Seconds for which a model that has lost a die may wait for another (default 60)"},
      {"--chat-template-file", &arguments->chat_template_file, "Replaces the model's template"},
  };
  add_model_options(options, model.options, /*model_required=*/false);
  add_rig_options(options, flags.rig);
  return {"serve", "Run the daemon, in the foreground", options,
          [arguments] { return run(*arguments); }};
}

const Registration kRegistration(describe);

}  // namespace
}  // namespace diemux::cli
