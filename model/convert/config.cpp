#include "model/convert/config.h"

#include "model/convert/families.h"
#include "model/convert/retrieval.h"
#include "model/convert/rope.h"

namespace diemux::convert {
namespace {

using layout::Shape;

void refuse_quantization(const Json& config) {
  const Json quantization = config["quantization_config"];
  const Json method = quantization["quant_method"];
  if (!quantization) return;
  if (config["model_type"].string() == "gpt_oss" && method.string_or("") == "mxfp4") return;
  method.otherwise(quantization)
      .refuse("only unquantized checkpoints convert; use the original, or a GGUF of it");
}

void refuse_variants(const Fields& text, const Shape& shape) {
  if (!shape.is_gemma() && text["hidden_act"].string_or("silu") != "silu")
    text["hidden_act"].refuse("only silu is supported");
  const bool has_biases =
      shape.qkv_biases || shape.architecture == "qwen2" || shape.architecture == "gpt-oss";
  for (const char* key : {"attention_bias", "mlp_bias"}) {
    if (!has_biases && text[key].flag_or(false))
      text[key].refuse("this architecture has no such biases");
  }
  const Json window = text["sliding_window"];
  const bool is_mistral =
      shape.architecture == "mistral3" || text["model_type"].string_or("") == "mistral";
  if (text["use_sliding_window"].flag_or(is_mistral) && window && window.integer() < shape.context)
    window.refuse("this architecture has no sliding windows");
}

}  // namespace

Shape read_config(const Json& config) {
  refuse_quantization(config);
  if (is_encoder(config)) return read_encoder(config);
  const Family family = family_of(config);
  const Fields text(text_part(config), Json::parse(family.defaults, "transformers' defaults"));
  Shape shape{.architecture = std::string(family.architecture)};
  shape.layers = count_of(text["num_hidden_layers"]);
  shape.width = width_of(text["hidden_size"]);
  shape.vocabulary = width_of(text["vocab_size"]);
  shape.context = text["max_position_embeddings"].integer(1, INT32_MAX);
  shape.heads = count_of(text["num_attention_heads"]);
  shape.kv_heads = count_of(text["num_key_value_heads"].otherwise(text["num_attention_heads"]));
  shape.head_size = text["head_dim"] ? count_of(text["head_dim"]) : shape.width / shape.heads;
  if (text["rms_norm_eps"]) shape.norm_epsilon = positive(text["rms_norm_eps"]);
  shape.tied_head =
      text_part(config)["tie_word_embeddings"].flag_or(false) ||
      config["tie_word_embeddings"].flag_or(text["tie_word_embeddings"].flag_or(false));
  family.read(text, shape);
  refuse_variants(text, shape);
  read_rope(text, shape);
  return shape;
}

}  // namespace diemux::convert
