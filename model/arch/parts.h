#pragma once

// The parts that layers are made of. Each reads the residual through a norm and adds to it. Any
// projection takes a bias if the file has one.

#include <string_view>

#include "model/arch/builder.h"

namespace diemux::arch {

inline constexpr std::string_view kEmbedding = "token_embd.weight";
inline constexpr std::string_view kRopeFactors = "rope_freqs.weight";

struct AttentionStyle {
  kernels::RopePairs pairs = kernels::RopePairs::kHalves;
  bool head_norms = false;  // On q and k, before the rotation.
  bool gated = false;
};

struct MixtureStyle {
  std::string_view width_key = "expert_feed_forward_length";
  bool shared_expert = false;
};

void add_attention(Builder& builder, const AttentionStyle& style);
void add_delta_net(Builder& builder);
void add_feed_forward(Builder& builder, std::string_view norm);
void add_mixture(Builder& builder, std::string_view norm, const MixtureStyle& style);

}  // namespace diemux::arch
