#pragma once

// The daemon's settings, from its configuration file and its flags.

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "daemon/launch/options.h"
#include "kernels/ops/sampling.h"
#include "model/split/plan.h"

namespace diemux::config {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr std::uint32_t kMaxParallel = 256;
inline constexpr std::uint32_t kMaxQueue = 256;

// For requests that do not say.
struct SamplingDefaults {
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<std::uint32_t> top_k;

  // Takes what is not set here from `recommended`.
  kernels::Sampling over(kernels::Sampling recommended) const;
};

struct Model {
  std::string name;  // What requests call it.
  launch::ModelOptions options;
  std::optional<std::uint32_t> parallel;  // Requests that run at once.
  std::uint32_t queue = 64;               // Requests that may wait.
  std::uint32_t snapshots = split::kDefaultSnapshots;
  std::string chat_template;  // Jinja source to use instead of the model's own.
  SamplingDefaults sampling;
  std::vector<std::string> aliases;
  std::string defaults;  // Empty, or a JSON object of fields for requests that lack them.
  bool preload = true;   // Otherwise the first request loads it.

  // By its name, an alias or its source.
  bool answers_to(const std::string& word) const;
};

struct Config {
  std::string socket;
  std::string socket_group;
  std::string listen;
  std::vector<std::string> api_keys;
  std::vector<std::string> allowed_origins;  // Of the web pages that need no key.
  std::vector<std::string> model_folders;
  bool load_unlisted = false;  // A request may load any model in those folders or in the cache.
  launch::RigOptions rig;
  std::vector<Model> models;

  // By name, alias or source; null if there is none.
  const Model* find_model(const std::string& name) const;
  // Those of the models and of their drafts.
  std::vector<std::string> sources() const;
};

// Throws Error, which names the file, the line and the key. Paths are taken from the file's folder.
Config read_config(const std::string& path);

// A small UTF-8 file, without its byte-order mark and with LF for CRLF. Throws Error.
std::string read_text_file(const std::string& path);
// One key to a line; blank lines and those that start with # are skipped. Throws Error.
std::vector<std::string> parse_api_keys(const std::string& text, const std::string& origin);

// The repository's name, or the file's without .gguf and shard numbers.
std::string default_model_name(const std::string& source);
// Empty, or what is wrong with the name.
std::string model_name_problem(const std::string& name);

// Empty, or why a browser would never send this as a page's origin.
std::string origin_problem(const std::string& origin);

// A port alone is one of the loopback address.
std::string listen_address(const std::string& given);
// Whether every address that HOST:PORT stands for is a loopback address.
bool is_loopback(const std::string& listen);

// DIEMUX_SOCKET; else where this user's daemon listens by default.
std::string default_socket();
// The same, but the system's daemon if this user runs none.
std::string default_client_socket();

}  // namespace diemux::config
