#include <fmt/core.h>
#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <sstream>

#include "daemon/config/config.h"
#include "daemon/launch/speculation_options.h"
#include "daemon/launch/split_options.h"
#include "model/hub/cache.h"
#include "model/hub/name.h"
#include "model/hub/ollama.h"

namespace diemux::config {
namespace {

// Reads a table's keys into their targets. A key that is absent leaves its target alone.
class Section {
 public:
  Section(const toml::table& table, std::string file) : table_(table), file_(std::move(file)) {}

  [[noreturn]] void reject(const toml::node& node, std::string_view key,
                           const std::string& problem) const {
    throw Error(fmt::format("{}:{}: `{}` {}", file_, node.source().begin.line, key, problem));
  }
  [[noreturn]] void reject(std::string_view key, const std::string& problem) const {
    reject(table_.contains(key) ? *table_.get(key) : table_, key, problem);
  }

  const toml::node* find(std::string_view key) {
    known_.push_back(key);
    return table_.get(key);
  }

  void text(std::string_view key, std::string& target,
            const std::vector<std::string>& choices = {}) {
    const toml::node* node = find(key);
    if (node == nullptr) return;
    target = node->value_exact<std::string>().value_or("");
    if (!choices.empty() && std::find(choices.begin(), choices.end(), target) == choices.end()) {
      reject(key, fmt::format("must be one of \"{}\"", fmt::join(choices, "\", \"")));
    }
    check_text(*node, key, target);
  }

  template <typename Target>
  void count(std::string_view key, Target& target, std::uint32_t least, std::uint32_t most) {
    const toml::node* node = find(key);
    if (node == nullptr) return;
    const std::optional<std::int64_t> value = node->value_exact<std::int64_t>();
    if (!value || *value < least || *value > most) {
      reject(key, fmt::format("must be a whole number from {} to {}, without quotes", least, most));
    }
    target = static_cast<std::uint32_t>(*value);
  }

  void number(std::string_view key, std::optional<float>& target, double most) {
    const toml::node* node = find(key);
    if (node == nullptr) return;
    const double value = node->value_or(-1.0);
    if (!(value >= 0 && value <= most)) {
      reject(key, fmt::format("must be a number from 0 to {}, without quotes", most));
    }
    target = static_cast<float>(value);
  }

  void flag(std::string_view key, bool& target) {
    const toml::node* node = find(key);
    if (node == nullptr) return;
    if (!node->is_boolean()) reject(key, "must be true or false, without quotes");
    target = node->as_boolean()->get();
  }

  void clocks(std::string_view key, std::vector<std::uint32_t>& target) {
    const toml::node* node = find(key);
    if (node == nullptr) return;
    const toml::array* pair = node->as_array();
    const auto is_clock = [](const toml::node& entry) {
      return entry.is_integer() && entry.value_or(0U) > 0;
    };
    if (pair == nullptr || pair->size() != 2 ||
        !std::all_of(pair->begin(), pair->end(), is_clock)) {
      reject(key, "must be the memory's and the core's clock in MHz, as [2505, 875]");
    }
    for (const toml::node& entry : *pair) target.push_back(entry.value_or(0U));
  }

  // Whole numbers count as text too.
  void list(std::string_view key, std::vector<std::string>& target) {
    const toml::node* node = find(key);
    if (node == nullptr) return;
    if (!node->is_array()) reject(key, "must be a list, in square brackets");
    for (const toml::node& entry : *node->as_array()) {
      target.push_back(entry.is_integer() ? std::to_string(entry.as_integer()->get())
                                          : entry.value_exact<std::string>().value_or(""));
      check_text(entry, key, target.back());
    }
  }

  void as_json(std::string_view key, std::string& target) {
    const toml::node* node = find(key);
    if (node == nullptr) return;
    if (!node->is_table()) reject(key, "must be a table, as { max_tokens = 500 }");
    std::ostringstream text;
    text << toml::json_formatter(*node->as_table());
    target = text.str();
  }

  std::string resolved(std::string path) const {
    if (path.empty()) return path;
    const std::string home = hub::environment("HOME");
    if ((path == "~" || path.starts_with("~/")) && !home.empty()) path.replace(0, 1, home);
    return (std::filesystem::absolute(file_).parent_path() / path).lexically_normal();
  }

  // Passes the text and the path of the file that `key` names to `use`.
  template <typename Use>
  void file(std::string_view key, Use use) {
    std::string path;
    text(key, path);
    try {
      if (!path.empty()) use(read_text_file(resolved(path)), resolved(path));
    } catch (const Error& error) {
      reject(key, fmt::format("cannot be used: {}", error.what()));
    }
  }

  void reject_other_keys(std::string_view place) const {
    for (const auto& [key, node] : table_) {
      if (std::find(known_.begin(), known_.end(), key.str()) != known_.end()) continue;
      reject(node, key.str(),
             fmt::format("is not a key {}. The keys there are {}", place, fmt::join(known_, ", ")));
    }
  }

 private:
  void check_text(const toml::node& node, std::string_view key, const std::string& value) const {
    if (value.empty() || value.find('\0') != std::string::npos) {
      reject(node, key, "must be text in quotes, and not empty");
    }
  }

  const toml::table& table_;
  std::string file_;
  std::vector<std::string_view> known_;
};

void read_rig(Section section, launch::RigOptions& rig) {
  section.text("kind", rig.rig, {"auto", "swap", "mapped", "sim"});
  section.text("backend", rig.backend, {"auto", "cuda", "cpu"});
  section.text("overlap", rig.overlap, {"auto", "on", "off"});
  section.text("standby", rig.standby, {"auto", "on", "off"});
  section.text("peer_writes", rig.peer_writes, {"auto", "on", "off"});
  section.count("die_timeout", rig.die_timeout_s, 1, 3600);
  section.count("recovery_timeout", rig.recovery_timeout_s, 0, launch::kMaxRecoveryTimeoutS);
  section.count("temp_slow", rig.temp_slow_c, 30, 120);
  section.count("temp_stop", rig.temp_stop_c, 30, 120);
  section.clocks("gpu_clocks", rig.gpu_clocks);
  section.count("gpu_power_limit", rig.gpu_power_limit_w, 1, 1000);
  section.flag("gpu_persistence", rig.gpu_persistence);
  section.count("threads", rig.threads, 1, 256);
  section.reject_other_keys("of [rig]");
}

void read_speculation(Section& section, launch::ModelOptions& options) {
  section.text("speculate", options.speculate, launch::speculation_modes());
  section.text("draft", options.draft);
  section.count("draft_tokens", options.draft_tokens, 1, launch::kMaxDraftTokens);
  if (hub::is_path(options.draft)) options.draft = section.resolved(options.draft);
}

Model read_model(Section section, const std::vector<Model>& earlier) {
  Model model;
  launch::ModelOptions& options = model.options;
  section.text("source", options.model);
  model.name = default_model_name(options.model);
  section.text("name", model.name);
  section.count("dies", options.dies, 1, 16);
  section.list("die_ids", options.die_ids);
  section.text("split", options.split, launch::split_modes());
  section.count("ranks", options.ranks, 1, launch::kMaxRanks);
  section.count("ctx", options.context, 1, 1 << 24);
  section.text("kv", options.kv, {"f16", "f32", "q8_0"});
  read_speculation(section, options);
  section.count("parallel", model.parallel, 1, kMaxParallel);
  section.count("queue", model.queue, 1, kMaxQueue);
  section.count("snapshots", model.snapshots, 0, 1024);
  section.file("chat_template_file", [&model](const std::string& text, const std::string&) {
    model.chat_template = text;
  });
  section.number("temperature", model.sampling.temperature, 2);
  section.number("top_p", model.sampling.top_p, 1);
  section.number("min_p", model.sampling.min_p, 1);
  section.count("top_k", model.sampling.top_k, 0, INT32_MAX);
  section.list("aliases", model.aliases);
  section.as_json("defaults", model.defaults);
  section.flag("preload", model.preload);
  section.reject_other_keys("of [[model]]");

  if (options.model.empty()) section.reject("source", "is missing: a GGUF file, or hf:OWNER/REPO");
  if (hub::is_path(options.model)) options.model = section.resolved(options.model);
  if (const std::string problem = model_name_problem(model.name); !problem.empty()) {
    section.reject("name", problem);
  }
  try {
    launch::check_speculation(options);
    launch::check_split(options);
  } catch (const launch::SettingError& error) {
    section.reject(error.key, error.problem);
  }
  for (const Model& other : earlier) {
    const auto is_taken = [&other](const std::string& name) {
      return name == other.name || std::ranges::count(other.aliases, name) > 0;
    };
    if (is_taken(model.name)) section.reject("name", "must differ from every other model's");
    if (std::ranges::any_of(model.aliases, is_taken)) {
      section.reject("aliases", "must differ from every other model's names");
    }
  }
  return model;
}

bool has_port(std::string_view address) {
  const std::size_t colon = address.rfind(':');
  if (colon == std::string_view::npos) return false;
  std::uint16_t port = 0;
  const auto parsed = std::from_chars(address.data() + colon + 1, address.end(), port);
  return parsed.ec == std::errc() && parsed.ptr == address.end();
}

toml::table parse(const std::string& path) {
  const std::string text = read_text_file(path);
  try {
    return toml::parse(text, std::string_view(path));
  } catch (const toml::parse_error& error) {
    const toml::source_position& place = error.source().begin;
    throw Error(fmt::format("{}:{}:{}: this is not valid TOML: {}", path, place.line, place.column,
                            error.description()));
  }
}

}  // namespace

Config read_config(const std::string& path) {
  const toml::table table = parse(path);
  Section top(table, path);
  Config config;
  top.text("socket", config.socket);
  config.socket = top.resolved(config.socket);
  top.text("socket_group", config.socket_group);
  top.text("listen", config.listen);
  config.listen = listen_address(config.listen);
  if (!config.listen.empty() && !has_port(config.listen)) {
    top.reject("listen", "must be HOST:PORT, as \"127.0.0.1:8080\"");
  }
  top.file("api_key_file", [&config](const std::string& text, const std::string& origin) {
    config.api_keys = parse_api_keys(text, origin);
  });
  top.list("allowed_origins", config.allowed_origins);
  for (const std::string& origin : config.allowed_origins) {
    const std::string problem = origin_problem(origin);
    if (!problem.empty()) top.reject("allowed_origins", problem);
  }
  top.list("model_folders", config.model_folders);
  for (std::string& folder : config.model_folders) folder = top.resolved(folder);
  top.flag("load_unlisted", config.load_unlisted);

  if (const toml::node* rig = top.find("rig")) {
    if (!rig->is_table()) top.reject("rig", "must be a section, written [rig]");
    read_rig({*rig->as_table(), path}, config.rig);
  }
  if (const toml::node* models = top.find("model")) {
    if (!models->is_array_of_tables()) top.reject("model", "must be a section, written [[model]]");
    for (const toml::node& model : *models->as_array()) {
      config.models.push_back(read_model({*model.as_table(), path}, config.models));
    }
  }
  top.reject_other_keys("at the top of the file");
  return config;
}

}  // namespace diemux::config
