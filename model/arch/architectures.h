#pragma once

// An architecture is a function that adds the builder's current layer, and a line in this table.

#include <array>
#include <string_view>

#include "model/arch/builder.h"

namespace diemux::arch {

void add_llama_layer(Builder& builder);
void add_qwen2_layer(Builder& builder);
void add_qwen3_layer(Builder& builder);
void add_qwen3moe_layer(Builder& builder);
void add_qwen35_layer(Builder& builder);
void add_qwen35moe_layer(Builder& builder);
void add_qwen35_mtp_layer(Builder& builder);
void add_qwen35moe_mtp_layer(Builder& builder);

struct Architecture {
  std::string_view name;
  void (*add_layer)(Builder& builder);
  void (*add_mtp_layer)(Builder& builder) = nullptr;
};

inline constexpr std::array<Architecture, 6> kArchitectures{{
    {"llama", add_llama_layer},
    {"qwen2", add_qwen2_layer},
    {"qwen3", add_qwen3_layer},
    {"qwen3moe", add_qwen3moe_layer},
    {"qwen35", add_qwen35_layer, add_qwen35_mtp_layer},
    {"qwen35moe", add_qwen35moe_layer, add_qwen35moe_mtp_layer},
}};

}  // namespace diemux::arch
