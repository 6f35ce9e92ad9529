#include "model/hub/choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "model/convert/convert.h"
#include "model/gguf/file.h"
#include "model/gguf/io.h"

namespace diemux::hub {
namespace {

struct Model {
  std::string path;  // Of the first shard.
  std::string stem;  // Its name in upper case, without the shard numbers and ".gguf".

  bool is_named(const std::string& name) const { return name == stem || name == stem + ".GGUF"; }
};

bool has_head_name(const std::string& path) {
  return upper_case(path.substr(path.rfind('/') + 1)).starts_with("MTP-");
}

bool is_in_head_folder(const std::string& path) {
  return upper_case("/" + path).find("/MTP/") != std::string::npos;
}

// Models and heads.
std::vector<Model> find_ggufs(const Listing& listing) {
  std::vector<Model> models;
  std::set<std::string> seen;
  for (const RemoteFile& file : listing.files) {
    std::string stem = upper_case(file.name());
    // Vision projectors and importance matrices are GGUF files too.
    const bool is_companion = stem.find("MMPROJ") != std::string::npos ||
                              stem.ends_with("IMATRIX.GGUF") || stem.starts_with("IMATRIX");
    if (!stem.ends_with(".GGUF") || is_companion) continue;
    const std::vector<std::string> shards = gguf::shard_paths(file.path);
    stem.resize(stem.size() -
                std::string_view(shards.size() > 1 ? "-00001-of-00002.gguf" : ".gguf").size());
    // Some repositories tell their files apart by folder alone.
    std::string folder = upper_case(file.path.substr(0, file.path.size() - file.name().size()));
    std::replace(folder.begin(), folder.end(), '/', '-');
    if ((stem + "-").find(folder) == std::string::npos) stem.insert(0, folder);
    if (seen.insert(shards.front()).second) models.push_back({shards.front(), stem});
  }
  return models;
}

// A head counts only by its whole name. An MTP folder may hold whole models, if there are no
// others.
std::vector<Model> find_models(const Listing& listing, const std::string& quant) {
  std::vector<Model> models = find_ggufs(listing);
  const bool has_others = std::any_of(models.begin(), models.end(), [](const Model& model) {
    return !has_head_name(model.path) && !is_in_head_folder(model.path);
  });
  std::erase_if(models, [&](const Model& model) {
    return !model.is_named(quant) &&
           (has_head_name(model.path) || (has_others && is_in_head_folder(model.path)));
  });
  return models;
}

// As a whole word: F16 is not in "m-BF16", nor Q4_K in "m-Q4_K_M".
bool mentions(const std::string& stem, const std::string& quant) {
  const std::string padded = "-" + stem + "-";
  for (std::size_t at = 0; (at = padded.find(quant, at + 1)) != std::string::npos;) {
    const char before = padded[at - 1];
    const char after = padded[at + quant.size()];
    if ((before == '-' || before == '.' || before == '_') && (after == '-' || after == '.'))
      return true;
  }
  return false;
}

std::vector<Model> find_matches(const std::vector<Model>& models, const std::string& quant) {
  std::vector<Model> named;
  std::vector<Model> plain;
  std::vector<Model> dynamic;  // UD-Q4_K_M is another mix than Q4_K_M, and second best for it.
  for (const Model& model : models) {
    if (model.is_named(quant)) named.push_back(model);
    if (mentions(model.stem + ".GGUF", quant))
      (mentions(model.stem, "UD-" + quant) ? dynamic : plain).push_back(model);
  }
  if (!named.empty()) return named;
  return plain.empty() ? dynamic : plain;
}

[[noreturn]] void refuse(const Listing& listing, const std::string& problem,
                         const std::vector<Model>& models) {
  std::string message = fmt::format(
      "hf:{} {}. After a colon, give a quantization or a whole name from:", listing.id, problem);
  for (const Model& model : models) message += "\n  " + gguf::printable(model.stem);
  throw Error(message);
}

Choice take_one(const Listing& listing, const std::vector<Model>& matches,
                const std::string& quant) {
  if (matches.size() > 1) refuse(listing, "has several " + quant + " files", matches);
  Choice choice{{}, quant};
  for (const std::string& path : gguf::shard_paths(matches.front().path))
    choice.shards.push_back(listing.file(path));
  return choice;
}

// How far two files' names agree, apart from the word MTP.
std::size_t shared_start(const RemoteFile& head, const RemoteFile& model) {
  const auto plain_name = [](const RemoteFile& file) {
    std::string name = upper_case(file.name());
    if (const std::size_t at = name.find("MTP-"); at != std::string::npos) name.erase(at, 4);
    return name;
  };
  const std::string first = plain_name(head);
  const std::string second = plain_name(model);
  return std::mismatch(first.begin(), first.end(), second.begin(), second.end()).first -
         first.begin();
}

}  // namespace

Choice choose(const Listing& listing, const std::string& quant) {
  const std::vector<Model> models = find_models(listing, quant);
  for (const std::string& wanted :
       quant.empty() ? std::vector<std::string>{"Q4_K_M", "Q4_0", "Q8_0"} : std::vector{quant}) {
    const std::vector<Model> matches = find_matches(models, wanted);
    if (!matches.empty()) return take_one(listing, matches, wanted);
  }
  if (quant.empty() && models.size() == 1) return take_one(listing, models, "");

  const bool has_safetensors =
      listing.has("model.safetensors") || listing.has("model.safetensors.index.json");
  const std::string target = quant.empty() ? convert::kDefaultQuant : quant;
  if (has_safetensors && convert::can_convert_to(target)) return {{}, target};
  if (!models.empty())
    refuse(listing, quant.empty() ? "has no default file" : "has no " + quant + " file", models);
  if (!has_safetensors)
    throw Error(fmt::format("hf:{} holds neither a GGUF model nor model.safetensors", listing.id));
  throw Error(fmt::format(
      "hf:{} has only safetensors, which convert to {}. For {}, name a repository of GGUF files",
      listing.id, convert::kQuantChoices, quant));
}

std::optional<RemoteFile> choose_head(const Listing& listing, const Choice& model) {
  std::uint64_t model_bytes = model.shards.empty() ? UINT64_MAX : 0;
  for (const RemoteFile& shard : model.shards) model_bytes += shard.bytes;
  const bool folder_holds_models = !model.shards.empty() && is_in_head_folder(model.shards[0].path);
  std::vector<RemoteFile> heads;
  for (const Model& gguf : find_ggufs(listing)) {
    if (gguf::shard_paths(gguf.path).size() > 1) continue;
    const RemoteFile& file = listing.file(gguf.path);
    if (has_head_name(file.path) ||
        (is_in_head_folder(file.path) && !folder_holds_models && file.bytes < model_bytes)) {
      heads.push_back(file);
    }
  }
  if (heads.empty()) return std::nullopt;
  const auto merit = [&](const RemoteFile& head) {
    const std::string name = upper_case(head.name());
    return std::tuple(model.shards.empty() ? 0 : shared_start(head, model.shards.front()),
                      !model.quant.empty() && mentions(name, model.quant), mentions(name, "Q8_0"),
                      UINT64_MAX - head.bytes);
  };
  return *std::max_element(heads.begin(), heads.end(),
                           [&](const auto& a, const auto& b) { return merit(a) < merit(b); });
}

}  // namespace diemux::hub
