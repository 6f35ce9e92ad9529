#pragma once

// An architecture is a function that adds the builder's current layer, and a line in this table.

#include <array>
#include <string_view>

#include "model/arch/builder.h"

namespace diemux::arch {

void add_llama_layer(Builder& builder);
void add_mistral3_layer(Builder& builder);
void add_qwen2_layer(Builder& builder);
void add_qwen3_layer(Builder& builder);
void add_qwen3moe_layer(Builder& builder);
void add_qwen35_layer(Builder& builder);
void add_qwen35moe_layer(Builder& builder);
void add_qwen35_mtp_layer(Builder& builder);
void add_qwen35moe_mtp_layer(Builder& builder);
void add_qwen3next_layer(Builder& builder);
void begin_gemma_stage(Builder& builder, LayerRange layers, bool embeds);
void add_gemma3_layer(Builder& builder);
void add_gemma4_layer(Builder& builder);
void add_gpt_oss_layer(Builder& builder);
void add_glm4moe_layer(Builder& builder);
void add_deepseek2_layer(Builder& builder);
void begin_bert_stage(Builder& builder, LayerRange layers, bool embeds);
void add_bert_layer(Builder& builder);
void add_nomic_bert_layer(Builder& builder);

inline constexpr std::string_view kWindowKey = "attention.sliding_window";
inline constexpr std::string_view kCapKey = "final_logit_softcapping";
inline constexpr std::string_view kCausalKey = "attention.causal";
inline constexpr std::string_view kPoolingKey = "pooling_type";
inline constexpr std::string_view kExpertScaleKey = "expert_weights_scale";
inline constexpr std::string_view kYarnMultiplierKey = "rope.scaling.yarn_log_multiplier";

struct Architecture {
  std::string_view name;
  void (*add_layer)(Builder& builder);
  void (*add_mtp_layer)(Builder& builder) = nullptr;
  // Those of the keys above that it follows.
  std::array<std::string_view, 2> settings{};
  // What comes before a stage's first layer, after the embedding if it `embeds`.
  void (*begin_stage)(Builder& builder, LayerRange layers, bool embeds) = nullptr;

  bool follows(std::string_view key) const { return settings[0] == key || settings[1] == key; }
};

inline constexpr std::array<Architecture, 15> kArchitectures{{
    {"llama", add_llama_layer},
    {"mistral3", add_mistral3_layer, nullptr, {kYarnMultiplierKey}},
    {"qwen2", add_qwen2_layer},
    {"qwen3", add_qwen3_layer, nullptr, {kPoolingKey}},
    {"qwen3moe", add_qwen3moe_layer},
    {"qwen35", add_qwen35_layer, add_qwen35_mtp_layer},
    {"qwen35moe", add_qwen35moe_layer, add_qwen35moe_mtp_layer},
    {"qwen3next", add_qwen3next_layer, add_qwen35moe_mtp_layer},
    {"gemma3", add_gemma3_layer, nullptr, {kWindowKey, kCapKey}, begin_gemma_stage},
    {"gemma4", add_gemma4_layer, nullptr, {kWindowKey, kCapKey}, begin_gemma_stage},
    {"gpt-oss", add_gpt_oss_layer, nullptr, {kWindowKey}},
    {"glm4moe", add_glm4moe_layer, add_glm4moe_layer, {kExpertScaleKey}},
    {"deepseek2", add_deepseek2_layer, add_deepseek2_layer, {kExpertScaleKey}},
    {"bert", add_bert_layer, nullptr, {kCausalKey, kPoolingKey}, begin_bert_stage},
    {"nomic-bert", add_nomic_bert_layer, nullptr, {kCausalKey, kPoolingKey}, begin_bert_stage},
}};

}  // namespace diemux::arch
