#include "model/convert/config.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

namespace diemux::convert {
namespace {

using layout::Shape;

constexpr std::uint32_t kMaxCount = 1 << 12;  // Of layers, heads or experts; also a head's size.
constexpr std::uint32_t kMaxWidth = 1 << 22;

std::uint32_t count_of(const Json& value) {
  return value.integer(1, kMaxCount);
}
std::uint32_t width_of(const Json& value) {
  return value.integer(1, kMaxWidth);
}

double positive(const Json& value) {
  if (!(value.number() > 0 && value.number() < 1e30)) value.refuse("it should be above 0");
  return value.number();
}

std::string architecture_of(const Json& model_type) {
  static const std::map<std::string, std::string> architectures{
      {"llama", "llama"},         {"mistral", "llama"},         {"qwen2", "qwen2"},
      {"qwen3", "qwen3"},         {"qwen3_moe", "qwen3moe"},    {"qwen3_5", "qwen35"},
      {"qwen3_5_text", "qwen35"}, {"qwen3_5_moe", "qwen35moe"}, {"qwen3_5_moe_text", "qwen35moe"},
  };
  if (!architectures.contains(model_type.string())) {
    model_type.refuse(
        "only llama, mistral, qwen2, qwen3, qwen3_moe, qwen3_5 and qwen3_5_moe convert");
  }
  return architectures.at(model_type.string());
}

void refuse_variants(const Json& config, const Json& text, const Shape& shape) {
  if (const Json quantization = config["quantization_config"]) {
    quantization["quant_method"]
        .otherwise(quantization)
        .refuse("only unquantized checkpoints convert; use the original, or a GGUF of it");
  }
  if (text["hidden_act"].string_or("silu") != "silu")
    text["hidden_act"].refuse("only silu is supported");
  for (const char* key : {"attention_bias", "mlp_bias"}) {
    if (shape.architecture != "qwen2" && text[key].flag_or(false))
      text[key].refuse("this architecture has no such biases");
  }
  const Json window = text["sliding_window"];
  const bool slides =
      text["use_sliding_window"].flag_or(config["model_type"].string() == "mistral");
  if (slides && window && window.integer() < shape.context)
    window.refuse("sliding windows are not supported");
}

// Long wavelengths are slowed by the whole factor, short ones not at all, and those between in
// part.
std::vector<float> llama3_factors(const Json& rope, const Shape& shape) {
  const double factor = positive(rope["factor"]);
  const double low = positive(rope["low_freq_factor"]);
  const double high = positive(rope["high_freq_factor"]);
  if (high <= low) rope["high_freq_factor"].refuse("it should be above low_freq_factor");
  const double trained = positive(rope["original_max_position_embeddings"]);
  std::vector<float> factors;
  for (std::uint32_t i = 0; i < shape.head_size; i += 2) {
    const double frequency =
        std::pow(double{shape.rope_base}, -static_cast<double>(i) / shape.head_size);
    const double turns = trained * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    factors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return factors;
}

void read_rope(const Json& text, Config& config) {
  Shape& shape = config.shape;
  // Before transformers 5 the field was rope_scaling, and the base lay outside it.
  const Json rope = text["rope_scaling"].otherwise(text["rope_parameters"]);
  const auto setting = [&](const char* key) {
    return rope[key].otherwise(text["rope_parameters"][key]).otherwise(text[key]);
  };
  if (const Json base = setting("rope_theta")) shape.rope_base = static_cast<float>(positive(base));

  const Json part = setting("partial_rotary_factor");
  shape.rope_size = shape.head_size;
  if (shape.architecture.starts_with("qwen35")) {
    shape.rope_size =
        static_cast<std::uint32_t>(shape.head_size * std::clamp(part.number_or(0.25), 0.0, 1.0));
    shape.rope_sections = {11, 11, 10};
    if (const Json sections = rope["mrope_section"]) {
      shape.rope_sections.clear();
      for (const Json& section : sections.items())
        shape.rope_sections.push_back(static_cast<std::int32_t>(section.integer(0, kMaxCount)));
    }
    shape.rope_sections.resize(4);
  } else if (part.number_or(1) != 1) {
    part.refuse("this architecture rotates whole heads");
  }
  if (shape.rope_size == 0 || shape.rope_size % 2 != 0) {
    part.otherwise(text["head_dim"]).refuse("rope needs an even number of dimensions");
  }

  const Json type = rope["rope_type"].otherwise(rope["type"]);
  if (type.string_or("") == "llama3" && shape.architecture == "llama") {
    config.rope_factors = llama3_factors(rope, shape);
  } else if (type.string_or("default") != "default") {
    type.refuse("that rope scaling is not supported");
  }
}

void read_experts(const Json& text, Shape& shape) {
  layout::Experts& experts = shape.experts;
  experts.count = count_of(text["num_local_experts"].otherwise(text["num_experts"]));
  experts.used = text["num_experts_per_tok"].integer(1, experts.count);
  experts.width = width_of(text["moe_intermediate_size"]);
  if (shape.architecture == "qwen35moe") {
    experts.shared_width = width_of(text["shared_expert_intermediate_size"]);
    return;
  }
  if (!text["norm_topk_prob"].flag_or(false))
    text["norm_topk_prob"].refuse("the chosen experts' weights are always renormalised");
  if (text["decoder_sparse_step"].number_or(1) != 1)
    text["decoder_sparse_step"].refuse("every layer must have experts");
  if (!text["mlp_only_layers"].items().empty())
    text["mlp_only_layers"].refuse("every layer must have experts");
}

std::uint32_t attention_interval(const Json& text) {
  const std::vector<Json> types = text["layer_types"].items();
  if (types.empty())
    return text["full_attention_interval"] ? count_of(text["full_attention_interval"]) : 4;
  std::uint32_t interval = 1;
  while (interval <= types.size() && types[interval - 1].string() != "full_attention") ++interval;
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (types[i].string() != ((i + 1) % interval == 0 ? "full_attention" : "linear_attention")) {
      text["layer_types"].refuse("attention must come at a fixed interval");
    }
  }
  return interval;
}

layout::DeltaNet read_delta_net(const Json& text) {
  const layout::DeltaNet net{
      .attention_interval = attention_interval(text),
      .key_heads = count_of(text["linear_num_key_heads"]),
      .value_heads = count_of(text["linear_num_value_heads"]),
      .head_size = count_of(text["linear_key_head_dim"]),
      .conv_taps = count_of(text["linear_conv_kernel_dim"]),
  };
  if (count_of(text["linear_value_head_dim"]) != net.head_size)
    text["linear_value_head_dim"].refuse("it must equal linear_key_head_dim");
  if (net.value_heads % net.key_heads != 0)
    text["linear_num_value_heads"].refuse("it must be a multiple of linear_num_key_heads");
  return net;
}

std::uint32_t head_size_of(const Json& text, const Shape& shape) {
  if (text["head_dim"]) return count_of(text["head_dim"]);
  if (shape.architecture.starts_with("qwen35")) return 256;
  return shape.architecture == "qwen3" ? 128 : shape.width / shape.heads;
}

}  // namespace

Config read_config(const Json& config) {
  const Json text = text_part(config);
  Config result;
  Shape& shape = result.shape;
  shape.architecture = architecture_of(config["model_type"]);
  shape.layers = count_of(text["num_hidden_layers"]);
  shape.width = width_of(text["hidden_size"]);
  shape.vocabulary = width_of(text["vocab_size"]);
  shape.context = text["max_position_embeddings"].integer(1, INT32_MAX);
  shape.heads = count_of(text["num_attention_heads"]);
  shape.kv_heads = count_of(text["num_key_value_heads"].otherwise(text["num_attention_heads"]));
  shape.head_size = head_size_of(text, shape);
  if (text["rms_norm_eps"]) shape.norm_epsilon = static_cast<float>(positive(text["rms_norm_eps"]));
  shape.tied_head =
      config["tie_word_embeddings"].flag_or(false) || text["tie_word_embeddings"].flag_or(false);
  refuse_variants(config, text, shape);
  read_rope(text, result);
  if (shape.architecture.ends_with("moe")) {
    read_experts(text, shape);
  } else {
    shape.ffn_width = width_of(text["intermediate_size"]);
  }
  if (shape.architecture.starts_with("qwen35")) shape.delta_net = read_delta_net(text);
  return result;
}

}  // namespace diemux::convert
