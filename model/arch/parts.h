#pragma once

// The parts that layers are made of. Each reads the residual through a norm and adds to it.

#include <optional>
#include <string_view>

#include "model/arch/projections.h"
#include "model/arch/rope.h"

namespace diemux::arch {

inline constexpr std::string_view kEmbedding = "token_embd.weight";
inline constexpr std::string_view kHead = "output.weight";
inline constexpr std::string_view kRopeFactors = "rope_freqs.weight";
inline constexpr std::uint32_t kMaxHeads = 1024;

// ---- attention.cpp

struct AttentionStyle {
  kernels::RopePairs pairs = kernels::RopePairs::kHalves;
  bool head_norms = false;  // On q and k, before the rotation.
  bool gated = false;
  std::uint32_t window = 0;
  std::optional<RopeStyle> rope = RopeStyle{};
  std::string_view size_suffix;      // Of the keys that give a head's sizes.
  std::optional<float> score_scale;  // Instead of 1 / sqrt(head size).
  bool has_sinks = false;
  bool normalises_values = false;  // Then the keys' projection may serve for them too.
  bool stores = true;
  bool sees_whole_text = false;
  float temperature = 0;
  std::uint32_t temperature_period = 1;
  std::string_view norm = "attn_norm";
  std::string_view post_norm;
};

void add_attention(Builder& builder, const AttentionStyle& style);
void add_latent_attention(Builder& builder);

// ---- delta_net.cpp

enum class ValueHeads : std::uint8_t { kTiled, kAdjacent };

void add_delta_net(Builder& builder, ValueHeads order);

// ---- feed_forward.cpp

enum class SharedExpert : std::uint8_t { kNone, kGated, kPlain };

struct MixtureStyle {
  std::string_view width_key = "expert_feed_forward_length";
  SharedExpert shared_expert = SharedExpert::kNone;
  kernels::Activation activation = kernels::Activation::kSilu;
  std::optional<kernels::Route> route;  // Its scores and `used` are filled in.
};

// Gives the activations that ffn_down takes.
kernels::BufferId add_hidden_layer(Builder& builder, kernels::TensorId norm,
                                   kernels::Activation activation);
void add_feed_forward(Builder& builder, std::string_view norm);
std::uint32_t expert_count(const Keys& keys);
// With a new buffer for its scores.
kernels::Experts experts_of(Builder& builder, kernels::TensorId norm, const MixtureStyle& style);
// Once the scores are there.
void add_experts(Builder& builder, kernels::Experts experts, const MixtureStyle& style);
void add_mixture(Builder& builder, std::string_view norm, const MixtureStyle& style);

}  // namespace diemux::arch
