// GLM-4.5 and its kin, and GLM-4.7-Flash, whose files name the architecture deepseek2.

#include "model/arch/architectures.h"
#include "model/arch/parts.h"

namespace diemux::arch {
namespace {

constexpr std::string_view kChoiceBias = "exp_probs_b.bias";

void check_routing(const Builder& builder) {
  const Keys& keys = builder.keys();
  const auto require = [&](std::string_view key, std::uint32_t found, std::uint32_t wanted,
                           std::string_view rule) {
    keys.require(found == wanted, key, found, rule);
  };
  // Many files lack the key. Only sigmoid routers have a bias.
  constexpr std::uint32_t kSoftmax = 1;
  constexpr std::uint32_t kSigmoid = 2;
  require("expert_gating_func",
          keys.get_or("expert_gating_func", builder.has(kChoiceBias) ? kSigmoid : kSoftmax),
          kSigmoid, "only sigmoid gating (2) is supported");
  require("expert_weights_norm", keys.get_or("expert_weights_norm", false) ? 1 : 0, 1,
          "only weights that sum to one are supported");
  require("expert_group_count", std::max(keys.get_or("expert_group_count", 1U), 1U), 1,
          "groups of experts are not supported");
}

void add_second_part(Builder& builder, std::string_view norm) {
  const Keys& keys = builder.keys();
  if (builder.layer() < keys.get_or("leading_dense_block_count", 0U)) {
    return add_feed_forward(builder, norm);
  }
  check_routing(builder);
  const kernels::Route route{
      .gating = kernels::Gating::kSigmoid,
      .bias = builder.optional_vector(kChoiceBias, expert_count(keys)),
      .factor = keys.get_or(kExpertScaleKey, 0.0F) == 0 ? 1 : keys.positive(kExpertScaleKey)};
  add_mixture(builder, norm, {.shared_expert = SharedExpert::kPlain, .route = route});
}

}  // namespace

void add_glm4moe_layer(Builder& builder) {
  add_attention(builder, {.head_norms = builder.has("attn_q_norm.weight")});
  add_second_part(builder, "post_attention_norm");
}

void add_deepseek2_layer(Builder& builder) {
  add_latent_attention(builder);
  add_second_part(builder, "ffn_norm");
}

}  // namespace diemux::arch
