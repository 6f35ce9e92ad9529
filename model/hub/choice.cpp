#include "model/hub/choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>

#include "model/convert/convert.h"
#include "model/gguf/file.h"
#include "model/gguf/io.h"

namespace diemux::hub {
namespace {

// Words in the names of files that help a model and are none.
constexpr std::array kHelperWords = {"EAGLE", "EAGLE2",  "EAGLE3", "DFLASH",  "DSPARK", "MEDUSA",
                                     "DRAFT", "DRAFTER", "LORA",   "ADAPTER", "VOCAB",  "VOCODER"};

struct Model {
  std::string path;  // Of the first shard.
  std::string stem;  // Its name in upper case, without the shard numbers and ".gguf".
  std::size_t shards = 1;
  // In the spelling of a QUANT. It is the stem, unless another model has that.
  std::string own_name;
  std::set<std::string> file_names;

  bool is_named(const std::string& name) const {
    return name == own_name || name == own_name + ".GGUF" || file_names.contains(name) ||
           file_names.contains(name + ".GGUF");
  }
};

// What a model's name can hold of it.
std::string as_quant(std::string name) {
  const auto is_foreign = [](unsigned char c) {
    return std::isalnum(c) == 0 && c != '_' && c != '.';
  };
  std::replace_if(name.begin(), name.end(), is_foreign, '-');
  return upper_case(name);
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

// The copy in the fewest files keeps the stem. Others go by their path, and if need be a number.
void give_own_names(std::vector<Model>& models) {
  std::ranges::stable_sort(models, {}, &Model::shards);
  std::set<std::string> taken;
  for (Model& model : models) {
    const std::string path = as_quant(model.path.substr(0, model.path.rfind('.')));
    model.own_name = as_quant(model.stem);
    for (int copy = 1; !taken.insert(model.own_name).second; ++copy) {
      model.own_name = copy == 1 ? path : fmt::format("{}-{}", path, copy);
    }
  }
}

bool has_head_name(const std::string& path) {
  return upper_case(path.substr(path.rfind('/') + 1)).starts_with("MTP-");
}

bool is_in_head_folder(const std::string& path) {
  return upper_case("/" + path).find("/MTP/") != std::string::npos;
}

// Models and heads.
std::vector<Model> find_ggufs(const Listing& listing) {
  std::vector<Model> models;
  std::map<std::string, std::size_t> places;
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
    const auto [place, is_new] = places.try_emplace(shards.front(), models.size());
    if (is_new) models.push_back({shards.front(), stem, shards.size()});
    models[place->second].file_names.insert(as_quant(file.name()));
  }
  give_own_names(models);
  return models;
}

bool may_be_helper(const Model& model) {
  std::string words = as_quant(model.stem);
  std::ranges::replace(words, '_', '-');
  return is_in_head_folder(model.path) ||
         std::ranges::any_of(kHelperWords, [&](const char* word) { return mentions(words, word); });
}

// A head or another helper counts only by its whole name. An MTP folder may hold whole models, and
// a model's name any word, if there are no others.
std::vector<Model> find_models(const Listing& listing, const std::string& quant) {
  std::vector<Model> models = find_ggufs(listing);
  const bool has_others = std::any_of(models.begin(), models.end(), [](const Model& model) {
    return !has_head_name(model.path) && !may_be_helper(model);
  });
  std::erase_if(models, [&](const Model& model) {
    return !model.is_named(quant) &&
           (has_head_name(model.path) || (has_others && may_be_helper(model)));
  });
  return models;
}

// Files with one stem hold the same model, whole or in shards.
bool is_one_model(const std::vector<Model>& models) {
  return !models.empty() && std::ranges::all_of(models, [&](const Model& model) {
    return model.stem == models.front().stem;
  });
}

std::vector<Model> find_matches(const std::vector<Model>& models, const std::string& quant) {
  std::vector<Model> named;
  std::vector<Model> plain;
  std::vector<Model> dynamic;  // UD-Q4_K_M is another mix than Q4_K_M, and second best for it.
  for (const Model& model : models) {
    if (quant == model.own_name || quant == model.own_name + ".GGUF") return {model};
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
  for (const Model& model : models) message += "\n  " + model.own_name;
  throw Error(message);
}

Choice take_one(const Listing& listing, const std::vector<Model>& matches,
                const std::string& quant) {
  if (!is_one_model(matches)) refuse(listing, "has several " + quant + " files", matches);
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
  if (quant.empty() && is_one_model(models)) return take_one(listing, models, "");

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
