#include "model/hub/choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "model/convert/convert.h"
#include "model/gguf/file.h"
#include "model/gguf/io.h"

namespace diemux::hub {
namespace {

struct Model {
  std::string path;  // Of the first shard.
  std::string stem;  // Its name in upper case, without the shard numbers and ".gguf".
};

std::vector<Model> find_models(const Listing& listing) {
  std::vector<Model> models;
  std::set<std::string> seen;
  for (const RemoteFile& file : listing.files) {
    std::string stem = upper_case(file.name());
    // Vision projectors, importance matrices and draft heads are GGUF files too.
    const bool is_companion = stem.find("MMPROJ") != std::string::npos ||
                              stem.ends_with("IMATRIX.GGUF") || stem.starts_with("IMATRIX") ||
                              stem.starts_with("MTP-");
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
    if (quant == model.stem || quant == model.stem + ".GGUF") named.push_back(model);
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

}  // namespace

Choice choose(const Listing& listing, const std::string& quant) {
  const std::vector<Model> models = find_models(listing);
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

}  // namespace diemux::hub
