#include "model/convert/settings.h"

#include <algorithm>

#include "model/convert/vocabulary.h"

namespace diemux::convert {
namespace {

Json load(const Checkpoint& checkpoint, const std::string& file) {
  return Json::parse(checkpoint.text(file), checkpoint.path_of(file));
}

Json load_if_present(const Checkpoint& checkpoint, const std::string& file) {
  return checkpoint.has(file) ? load(checkpoint, file) : Json();
}

// The files that say what the special tokens are.
struct Sources {
  Json tokenizer;
  Json settings;
  Json generation;
  Json text;
  TokenIds ids;
  std::uint32_t size = 0;

  // The tokenizer's own choice for "bos", "eos", "unk" or "pad".
  std::optional<std::uint32_t> named(const std::string& role) const {
    const Json token = settings[role + "_token"];
    if (!token) return std::nullopt;
    const auto found = ids.find((token.is_string() ? token : token["content"]).string());
    return found == ids.end() ? std::nullopt : std::optional(found->second);
  }

  // The ids that the model's settings give for that role.
  std::vector<std::uint32_t> listed(const std::string& role) const {
    const Json value = generation[role + "_token_id"].otherwise(text[role + "_token_id"]);
    std::vector<std::uint32_t> found;
    if (!value) return found;
    for (const Json& id : value.is_array() ? value.items() : std::vector{value})
      found.push_back(id.integer(0, size - 1));
    return found;
  }
};

void add_stop_tokens(const Sources& sources, gguf::Metadata& metadata) {
  std::vector<std::uint32_t> stops;
  if (const auto eos = sources.named("eos")) stops.push_back(*eos);
  for (const std::uint32_t id : sources.listed("eos")) {
    if (std::find(stops.begin(), stops.end(), id) == stops.end()) stops.push_back(id);
  }
  // GGUF's own keys hold three.
  if (!stops.empty()) metadata.set("tokenizer.ggml.eos_token_id", stops[0]);
  if (stops.size() > 1) metadata.set("tokenizer.ggml.eot_token_id", stops[1]);
  if (stops.size() > 2) metadata.set("tokenizer.ggml.eom_token_id", stops[2]);
  if (stops.size() > 3) metadata.set("diemux.stop_token_ids", stops);
}

bool begins_with_special_token(const Json& processor) {
  const std::vector<Json> pieces = processor["single"].items();
  const std::vector<Json> nested = processor["processors"].items();
  return (!pieces.empty() && pieces[0]["SpecialToken"]) ||
         std::any_of(nested.begin(), nested.end(), begins_with_special_token);
}

void add_special_tokens(const Sources& sources, gguf::Metadata& metadata) {
  std::optional<std::uint32_t> bos = sources.named("bos");
  if (!bos && !sources.listed("bos").empty()) bos = sources.listed("bos").front();
  if (bos) metadata.set("tokenizer.ggml.bos_token_id", *bos);
  const bool adds_bos = sources.settings["add_bos_token"].flag_or(
      begins_with_special_token(sources.tokenizer["post_processor"]));
  metadata.set("tokenizer.ggml.add_bos_token", adds_bos && bos.has_value());
  if (const auto unknown = sources.named("unk"))
    metadata.set("tokenizer.ggml.unknown_token_id", *unknown);
  if (const auto pad = sources.named("pad")) metadata.set("tokenizer.ggml.padding_token_id", *pad);
  add_stop_tokens(sources, metadata);
}

void add_chat_templates(const Checkpoint& checkpoint, const Json& settings,
                        gguf::Metadata& metadata) {
  const std::string key = "tokenizer.chat_template";
  if (checkpoint.has("chat_template.jinja"))
    return metadata.set(key, checkpoint.text("chat_template.jinja"));
  const Json source = settings["chat_template"].otherwise(
      load_if_present(checkpoint, "chat_template.json")["chat_template"]);
  if (source.is_string()) return metadata.set(key, source.string());
  for (const Json& entry : source.items()) {
    const std::string& name = entry["name"].string();
    metadata.set(name == "default" ? key : key + "." + name, entry["template"].string());
  }
}

void add_sampling_defaults(const Json& generation, gguf::Metadata& metadata) {
  if (!generation["do_sample"].flag_or(false)) return;
  if (const Json value = generation["temperature"])
    metadata.set("general.sampling.temp", static_cast<float>(value.number()));
  if (const Json value = generation["top_p"])
    metadata.set("general.sampling.top_p", static_cast<float>(value.number()));
  if (const Json value = generation["min_p"])
    metadata.set("general.sampling.min_p", static_cast<float>(value.number()));
  if (const Json value = generation["top_k"]; value.number_or(0) > 0) {
    metadata.set("general.sampling.top_k", static_cast<std::int32_t>(value.integer(1, INT32_MAX)));
  }
}

}  // namespace

Settings read_settings(const Checkpoint& checkpoint) {
  const Json config = load(checkpoint, "config.json");
  Settings result{read_config(config), {}};
  gguf::Metadata& metadata = result.metadata;
  metadata = layout::metadata_of(result.config.shape);
  metadata.set("general.name", checkpoint.name().substr(checkpoint.name().rfind('/') + 1));

  Sources sources{
      .tokenizer = load(checkpoint, "tokenizer.json"),
      .settings = load_if_present(checkpoint, "tokenizer_config.json"),
      .generation = load_if_present(checkpoint, "generation_config.json"),
      .text = text_part(config),
      .size = result.config.shape.vocabulary,
  };
  sources.ids = add_vocabulary(sources.tokenizer, sources.settings, sources.size, metadata);
  add_special_tokens(sources, metadata);
  add_chat_templates(checkpoint, sources.settings, metadata);
  add_sampling_defaults(sources.generation, metadata);
  return result;
}

}  // namespace diemux::convert
