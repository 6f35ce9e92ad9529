#include "daemon/config/config.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "daemon/launch/launch.h"
#include "model/hub/name.h"
#include "model/hub/ollama.h"

namespace diemux::config {
namespace {

constexpr std::size_t kMaxTextBytes = 1 << 20;
constexpr std::size_t kMaxNameBytes = 255;
constexpr const char* kSystemSocket = "/run/diemux.sock";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

kernels::Sampling SamplingDefaults::over(kernels::Sampling recommended) const {
  recommended.temperature = temperature.value_or(recommended.temperature);
  recommended.top_p = top_p.value_or(recommended.top_p);
  recommended.min_p = min_p.value_or(recommended.min_p);
  recommended.top_k = top_k.value_or(recommended.top_k);
  return recommended;
}

bool Model::answers_to(const std::string& word) const {
  return word == name || word == options.model || std::ranges::count(aliases, word) > 0;
}

const Model* Config::find_model(const std::string& name) const {
  for (const Model& model : models) {
    if (model.answers_to(name)) return &model;
  }
  return nullptr;
}

std::vector<std::string> Config::sources() const {
  std::vector<std::string> all;
  for (const Model& model : models) {
    for (std::string& source : launch::sources_of(model.options)) all.push_back(std::move(source));
  }
  return all;
}

std::string read_text_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes(kMaxTextBytes + 1, '\0');
  file.read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  if (file.gcount() > static_cast<std::streamsize>(kMaxTextBytes)) {
    throw Error(fmt::format("{} is over {} bytes; is it the right file?", path, kMaxTextBytes));
  }
  if (!file.eof()) throw Error(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
  bytes.resize(file.gcount());
  if (bytes.find('\0') != std::string::npos) {
    throw Error(fmt::format("{} is UTF-16, or not text at all; save it as UTF-8", path));
  }
  std::string text;
  for (std::size_t i = bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < bytes.size(); ++i) {
    if (bytes[i] != '\r' || bytes[i + 1] != '\n') text += bytes[i];
  }
  return text;
}

std::vector<std::string> parse_api_keys(const std::string& text, const std::string& origin) {
  std::vector<std::string> keys;
  std::istringstream lines(text);
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    line.erase(0, line.find_first_not_of(" \t"));
    line.erase(line.find_last_not_of(" \t") + 1);
    if (line.empty() || line.starts_with('#')) continue;
    if (!std::all_of(line.begin(), line.end(), [](char c) { return c > ' ' && c <= '~'; })) {
      throw Error(
          fmt::format("{}:{}: an API key is printable ASCII, without spaces", origin, number));
    }
    keys.push_back(line);
  }
  if (keys.empty()) throw Error(fmt::format("{} holds no API key", origin));
  return keys;
}

std::string default_model_name(const std::string& source) {
  std::string name = source.substr(source.rfind('/') + 1);
  if (hub::is_hub_name(source)) return name;
  if (hub::is_ollama_name(source)) return source.substr(hub::kOllamaPrefix.size());
  if (name.ends_with(".gguf")) name.resize(name.size() - std::strlen(".gguf"));
  const std::size_t shard = name.rfind("-00001-of-");
  return shard == 0 ? name : name.substr(0, shard);
}

std::string model_name_problem(const std::string& name) {
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7F; };
  if (name.empty() || name.size() > kMaxNameBytes ||
      std::any_of(name.begin(), name.end(), is_control)) {
    return fmt::format("must be 1 to {} bytes, without control characters", kMaxNameBytes);
  }
  return "";
}

std::string origin_problem(const std::string& origin) {
  const std::size_t scheme_end = origin.find("://");
  const auto is_odd = [](char c) { return c <= ' ' || c == '*' || (c >= 'A' && c <= 'Z'); };
  if (scheme_end == std::string::npos || scheme_end + 3 == origin.size() ||
      origin.find('/', scheme_end + 3) != std::string::npos ||
      std::ranges::any_of(origin, is_odd)) {
    return R"(must be SCHEME://HOST[:PORT] in lower case, as "http://localhost:3000")";
  }
  return "";
}

std::string listen_address(const std::string& given) {
  const bool is_port = !given.empty() && given.find_first_not_of("0123456789") == std::string::npos;
  return is_port ? "127.0.0.1:" + given : given;
}

bool is_loopback(const std::string& listen) {
  const std::string host = listen.substr(0, listen.rfind(':'));
  in_addr address{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 &&
          ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

std::string default_socket() {
  if (std::string chosen = variable("DIEMUX_SOCKET"); !chosen.empty()) return chosen;
  if (geteuid() == 0) return kSystemSocket;
  const std::string runtime = variable("XDG_RUNTIME_DIR");
  return runtime.empty() ? variable("HOME") + "/.diemux.sock" : runtime + "/diemux.sock";
}

std::string default_client_socket() {
  const std::string own = default_socket();
  std::error_code ignored;
  const bool is_chosen = !variable("DIEMUX_SOCKET").empty();
  return is_chosen || std::filesystem::exists(own, ignored) ? own : kSystemSocket;
}

}  // namespace diemux::config
