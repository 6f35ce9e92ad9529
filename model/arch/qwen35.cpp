// Qwen3.5 and later, dense and with experts, and Qwen3-Next.

#include "model/arch/architectures.h"
#include "model/arch/parts.h"

namespace diemux::arch {
namespace {

// For text, every axis of the interleaved mrope has the same position: it is plain rope.
constexpr AttentionStyle kAttention{.head_norms = true, .gated = true};
constexpr MixtureStyle kMixture{.shared_expert = SharedExpert::kGated};
constexpr std::string_view kSecondNorm = "post_attention_norm";

void add_mixer(Builder& builder, ValueHeads order = ValueHeads::kTiled) {
  if ((builder.layer() + 1) % builder.keys().size_or("full_attention_interval", 4) == 0) {
    add_attention(builder, kAttention);
  } else {
    add_delta_net(builder, order);
  }
}

}  // namespace

void add_qwen35_layer(Builder& builder) {
  add_mixer(builder);
  add_feed_forward(builder, kSecondNorm);
}

void add_qwen35moe_layer(Builder& builder) {
  add_mixer(builder);
  add_mixture(builder, kSecondNorm, kMixture);
}

void add_qwen3next_layer(Builder& builder) {
  add_mixer(builder, ValueHeads::kAdjacent);
  add_mixture(builder, kSecondNorm, kMixture);
}

void add_qwen35_mtp_layer(Builder& builder) {
  add_attention(builder, kAttention);
  add_feed_forward(builder, kSecondNorm);
}

void add_qwen35moe_mtp_layer(Builder& builder) {
  add_attention(builder, kAttention);
  add_mixture(builder, kSecondNorm, kMixture);
}

}  // namespace diemux::arch
