#include "model/convert/families.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace diemux::convert {
namespace {

using layout::Shape;

// Whether `layer_types` has full attention at every `period`th layer, and `other` between.
bool has_period(const Json& layer_types, std::uint32_t period, const std::string& other) {
  const std::vector<Json> types = layer_types.items();
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (types[i].string() != ((i + 1) % period == 0 ? "full_attention" : other)) return false;
  }
  return true;
}

void read_windows(const Fields& text, std::uint32_t period, Shape& shape) {
  shape.windows.size = text["sliding_window"].integer(1, INT32_MAX);
  if (!has_period(text["layer_types"], period, "sliding_attention"))
    text["layer_types"].refuse(fmt::format("one layer in {} must be without a window", period));
}

void read_dense(const Fields& text, Shape& shape) {
  shape.ffn_width = width_of(text["intermediate_size"]);
}

void read_routing(const Json& count, const Json& used, const Json& width, Shape& shape) {
  shape.experts.count = count_of(count);
  shape.experts.used = used.integer(1, shape.experts.count);
  shape.experts.width = width_of(width);
}

void read_qwen_experts(const Fields& text, Shape& shape) {
  read_routing(text["num_local_experts"].otherwise(text["num_experts"]),
               text["num_experts_per_tok"], text["moe_intermediate_size"], shape);
  if (shape.architecture != "qwen3moe")
    shape.experts.shared_width = width_of(text["shared_expert_intermediate_size"]);
  if (shape.architecture == "qwen35moe") return;
  if (!text["norm_topk_prob"].flag_or(false))
    text["norm_topk_prob"].refuse("the chosen experts' weights are always renormalised");
  if (text["decoder_sparse_step"].number_or(1) != 1)
    text["decoder_sparse_step"].refuse("every layer must have experts");
  if (!text["mlp_only_layers"].items().empty())
    text["mlp_only_layers"].refuse("every layer must have experts");
}

std::uint32_t attention_interval(const Fields& text) {
  const std::vector<Json> types = text["layer_types"].items();
  if (types.empty()) return count_of(text["full_attention_interval"]);
  std::uint32_t interval = 1;
  while (interval <= types.size() && types[interval - 1].string() != "full_attention") ++interval;
  if (!has_period(text["layer_types"], interval, "linear_attention"))
    text["layer_types"].refuse("attention must come at a fixed interval");
  return interval;
}

void read_qwen_hybrid(const Fields& text, Shape& shape) {
  (shape.architecture == "qwen35" ? read_dense : read_qwen_experts)(text, shape);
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
  shape.delta_net = net;
}

void read_gemma(const Fields& text, Shape& shape) {
  read_dense(text, shape);
  require_if_present(text["hidden_activation"], R"("gelu_pytorch_tanh")");
  if (text["attn_logit_softcapping"]) text["attn_logit_softcapping"].refuse("it is not supported");
  // "vision" changes only how an image's tokens see each other.
  const Json both_ways = text["use_bidirectional_attention"];
  if (both_ways && !both_ways.equals("false") && !both_ways.equals(R"("vision")"))
    both_ways.refuse("only causal attention is supported");
  if (const Json cap = text["final_logit_softcapping"]) shape.logit_cap = positive(cap);
}

void read_gemma3(const Fields& text, Shape& shape) {
  read_gemma(text, shape);
  if (!text["layer_types"]) require_if_present(text["sliding_window_pattern"], "6");
  read_windows(text, 6, shape);
  // GGUF has no key for the attention's scale: readers know the 27B by its layers.
  const std::uint32_t implied = shape.layers == 62 ? shape.width / shape.heads : shape.head_size;
  require_if_present(text["query_pre_attn_scalar"], std::to_string(implied));
}

std::vector<bool> gemma4_pattern(const Json& layer_types, std::uint32_t layers) {
  std::vector<bool> pattern;
  for (const Json& type : layer_types.items()) {
    if (type.string() != "full_attention") require_if_present(type, R"("sliding_attention")");
    pattern.push_back(type.string() != "full_attention");
  }
  while (!layer_types && pattern.size() < layers) pattern.push_back(pattern.size() % 6 != 5);
  if (pattern.size() != layers) layer_types.refuse("it should have an entry for each layer");
  pattern.back() = false;  // transformers insists.
  return pattern;
}

// A layer that differs from the others of its kind is refused for the shapes of its tensors.
void read_gemma4_heads(const Fields& text, Shape& shape) {
  shape.windows.head_size = shape.head_size;
  shape.windows.kv_heads = shape.kv_heads;
  // transformers first had two fields, and now lists each layer's differences.
  if (!text["per_layer_config"]) {
    shape.head_size = count_of(text["global_head_dim"]);
    if (shape.gemma4.keys_are_values && text["num_global_key_value_heads"])
      shape.kv_heads = count_of(text["num_global_key_value_heads"]);
  }
  for (const Json& layer : text["per_layer_config"].fields()) {
    for (const Json& field : layer.fields()) {
      if (field.key() != "head_dim" && field.key() != "num_key_value_heads")
        field.refuse("it must be the same in every layer");
      (field.key() == "head_dim" ? shape.head_size : shape.kv_heads) = count_of(field);
    }
  }
}

void read_gemma4(const Fields& text, Shape& shape) {
  read_gemma(text, shape);
  shape.windows.size = text["sliding_window"].integer(1, INT32_MAX);
  shape.windows.pattern = gemma4_pattern(text["layer_types"], shape.layers);
  shape.gemma4 = {
      .keys_are_values = text["attention_k_eq_v"].flag_or(false),
      .shared_kv_layers =
          static_cast<std::uint32_t>(text["num_kv_shared_layers"].integer(0, shape.layers - 1)),
      .doubles_ffn = text["use_double_wide_mlp"].flag_or(false),
  };
  // The "unified" models have none, and so no default.
  if (text["model_type"].string_or("") != "gemma4_unified_text")
    shape.gemma4.layer_input_width = text["hidden_size_per_layer_input"].integer(0, kMaxCount);
  read_gemma4_heads(text, shape);
  if (!text["enable_moe_block"].flag_or(false)) return;
  read_routing(text["num_experts"], text["top_k_experts"],
               text["moe_intermediate_size"].otherwise(text["expert_intermediate_size"]), shape);
}

void read_gpt_oss(const Fields& text, Shape& shape) {
  read_windows(text, 2, shape);
  read_routing(text["num_local_experts"], text["num_experts_per_tok"], text["intermediate_size"],
               shape);
  require_if_present(text["swiglu_limit"], "7");
  require_if_present(text["attention_bias"], "true");
}

void read_glm_experts(const Fields& text, Shape& shape) {
  read_dense(text, shape);
  read_routing(text["n_routed_experts"], text["num_experts_per_tok"], text["moe_intermediate_size"],
               shape);
  require_if_present(text["n_group"], "1");
  require_if_present(text["scoring_func"], R"("sigmoid")");
  layout::Experts& experts = shape.experts;
  experts.shared_width = experts.width * text["n_shared_experts"].integer(0, 64);
  experts.scale = positive(text["routed_scaling_factor"]);
  experts.renormalises = text["norm_topk_prob"].flag_or(true);
  const std::vector<Json> types = text["mlp_layer_types"].items();
  experts.dense_layers =
      types.empty()
          ? text["first_k_dense_replace"].integer(0, shape.layers)
          : std::ranges::count_if(types, [](const Json& type) { return type.string() == "dense"; });
}

void read_glm4_moe(const Fields& text, Shape& shape) {
  read_glm_experts(text, shape);
  shape.qkv_biases = text["attention_bias"].flag_or(false);
  shape.head_norms = text["use_qk_norm"].flag_or(false);
}

void read_glm4_latent(const Fields& text, Shape& shape) {
  read_glm_experts(text, shape);
  require_if_present(text["rope_interleave"], "true");
  shape.head_size = count_of(text["qk_nope_head_dim"]) + count_of(text["qk_rope_head_dim"]);
  shape.latent = {.rank = count_of(text["kv_lora_rank"]),
                  .query_rank = count_of(text["q_lora_rank"]),
                  .value_size = count_of(text["v_head_dim"])};
}

constexpr std::string_view kHybridDefaults =
    R"({"head_dim": 256, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
        "norm_topk_prob": true})";

constexpr Family kMistral3{"mistral3", R"({"tie_word_embeddings": true})", read_dense};
constexpr Family kQwen35{"qwen35", kHybridDefaults, read_qwen_hybrid};
constexpr Family kQwen35Moe{"qwen35moe", kHybridDefaults, read_qwen_hybrid};
constexpr Family kGemma3{
    "gemma3",
    R"({"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 131072, "tie_word_embeddings": true, "sliding_window": 4096,
        "query_pre_attn_scalar": 256, "rope_theta": 1e6, "rope_local_base_freq": 1e4})",
    read_gemma3};
constexpr Family kGemma4{"gemma4",
                         R"({"head_dim": 256, "global_head_dim": 512, "tie_word_embeddings": true,
        "num_kv_shared_layers": 0, "hidden_size_per_layer_input": 256})",
                         read_gemma4};
constexpr Family kGptOss{
    "gpt-oss", R"({"head_dim": 64, "rms_norm_eps": 1e-5, "rope_theta": 150000})", read_gpt_oss};
constexpr Family kGlm4Moe{
    "glm4moe",
    R"({"rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5, "first_k_dense_replace": 1})",
    read_glm4_moe};
constexpr Family kGlm4Latent{"deepseek2", R"({"rms_norm_eps": 1e-5, "first_k_dense_replace": 1})",
                             read_glm4_latent};

}  // namespace

Family family_of(const Json& config) {
  static const std::map<std::string, Family> families{
      {"gemma3", kGemma3},
      {"gemma4", kGemma4},
      {"gemma4_unified", kGemma4},
      {"glm4_moe", kGlm4Moe},
      {"glm4_moe_lite", kGlm4Latent},
      {"gpt_oss", kGptOss},
      {"llama", {"llama", "{}", read_dense}},
      {"ministral3", {"mistral3", "{}", read_dense}},
      {"mistral", {"llama", "{}", read_dense}},
      {"mistral3", kMistral3},
      {"qwen2", {"qwen2", "{}", read_dense}},
      {"qwen3", {"qwen3", R"({"head_dim": 128})", read_dense}},
      {"qwen3_5", kQwen35},
      {"qwen3_5_moe", kQwen35Moe},
      {"qwen3_moe", {"qwen3moe", "{}", read_qwen_experts}},
      {"qwen3_next", {"qwen3next", kHybridDefaults, read_qwen_hybrid}},
  };
  const Json type = config["model_type"];
  std::string name = type.string();
  // A multimodal model's language model may have been saved alone.
  if (name.ends_with("_text")) name.erase(name.rfind('_'));
  if (!families.contains(name)) {
    std::vector<std::string> names;
    for (const auto& entry : families) names.push_back(entry.first);
    type.refuse(fmt::format("only {}, bert and nomic_bert convert", fmt::join(names, ", ")));
  }
  // The same wrapper also holds Mistral 4, which is another architecture.
  const Json inner = config["text_config"]["model_type"];
  if (name == "mistral3" && inner.string_or("mistral") != "mistral")
    require_if_present(inner, R"("ministral3")");
  return families.at(name);
}

}  // namespace diemux::convert
