#include "model/hub/ollama.h"

#include <fmt/format.h>
#include <pwd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <vector>

#include "model/gguf/io.h"
#include "model/hub/cache.h"
#include "model/hub/name.h"

namespace diemux::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kMaxManifestBytes = 64 << 10;

// In the order of a manifest's path. An empty host stands for any.
struct Name {
  std::string host;
  std::string owner = "library";
  std::string model;
  std::string tag = "latest";
};

Name parse(std::string_view source) {
  std::string_view rest = source.substr(kOllamaPrefix.size());
  Name name;
  bool is_sound = true;
  const auto take_last = [&](std::string& part, std::size_t separator) {
    part = rest.substr(separator + 1);
    rest = rest.substr(0, separator + 1);
    is_sound = is_sound && is_plain(part);
    if (!rest.empty()) rest.remove_suffix(1);
    return separator != std::string_view::npos;
  };
  if (rest.find(':') != std::string_view::npos) take_last(name.tag, rest.rfind(':'));
  for (std::string* part : {&name.model, &name.owner, &name.host}) {
    if (!take_last(*part, part == &name.host ? std::string_view::npos : rest.rfind('/'))) break;
  }
  if (is_sound) return name;
  throw Error(
      fmt::format("{} is not of the form ollama:NAME[:TAG], with the name that `ollama list` shows",
                  gguf::printable(source)));
}

// A user's own, and then those of ollama's service, as its installer and distributions set it up.
std::vector<fs::path> stores() {
  if (const std::string chosen = environment("OLLAMA_MODELS"); !chosen.empty()) return {chosen};
  std::vector<fs::path> homes;
  if (const std::string home = environment("HOME"); !home.empty()) homes.emplace_back(home);
  if (const passwd* user = getpwnam(environment("SUDO_USER").c_str()))
    homes.emplace_back(user->pw_dir);
  homes.insert(homes.end(), {"/usr/share/ollama", "/var/lib/ollama"});
  for (fs::path& home : homes) home /= ".ollama/models";
  homes.emplace_back("/var/lib/ollama");
  return homes;
}

std::vector<fs::path> manifests_of(const Name& name, const fs::path& store) {
  std::vector<fs::path> found;
  std::error_code absent;
  for (const fs::directory_entry& host : fs::directory_iterator(store / "manifests", absent)) {
    const fs::path path = host.path() / name.owner / name.model / name.tag;
    const bool is_wanted = name.host.empty() || host.path().filename() == name.host;
    if (is_wanted && fs::is_regular_file(path, absent)) found.push_back(path);
  }
  return found;
}

std::string weights_file(const fs::path& manifest) {
  const auto refusal = [&](std::string_view cause) {
    return Error(fmt::format("ollama's manifest {} {}", gguf::printable(manifest.string()), cause));
  };
  std::ifstream file(manifest);
  if (!file) throw refusal("cannot be read");
  if (fs::file_size(manifest) > kMaxManifestBytes) throw refusal("is over the limit of 64 KiB");
  std::string digest;
  try {
    const nlohmann::json contents = nlohmann::json::parse(file);
    for (const nlohmann::json& layer : contents.at("layers")) {
      const auto type = layer.at("mediaType").get<std::string>();
      if (type.ends_with(".image.adapter"))
        throw refusal("adds an adapter, which is not supported");
      if (type.ends_with(".image.model") && digest.empty()) digest = layer.at("digest");
    }
  } catch (const nlohmann::json::exception&) {
    throw refusal("is damaged; pull the model again with ollama");
  }
  std::ranges::replace(digest, ':', '-');
  if (!is_plain(digest)) throw refusal("names no GGUF file");
  return digest;
}

}  // namespace

std::string local_path(const std::string& model) {
  if (!is_ollama_name(model)) return model;
  const Name name = parse(model);
  std::vector<std::string> searched;
  for (const fs::path& store : stores()) {
    const std::vector<fs::path> found = manifests_of(name, store);
    if (found.size() == 1) return store / "blobs" / weights_file(found[0]);
    if (found.size() > 1) {
      throw Error(fmt::format("{} has {} from several hosts; name it as ollama:HOST/{}/{}:{}",
                              store.string(), model, name.owner, name.model, name.tag));
    }
    searched.push_back(store);
  }
  throw Error(fmt::format("{} is not in {}. Fetch it with `ollama pull`, or set OLLAMA_MODELS",
                          model, fmt::join(searched, ", ")));
}

}  // namespace diemux::hub
