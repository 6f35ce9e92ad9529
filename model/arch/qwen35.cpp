// Qwen3.5 and 3.6, dense and with experts.

#include "model/arch/architectures.h"
#include "model/arch/parts.h"

namespace diemux::arch {
namespace {

void add_mixer(Builder& builder) {
  if ((builder.layer() + 1) % builder.keys().size_or("full_attention_interval", 4) == 0) {
    // For text, every axis of the interleaved mrope has the same position: it is plain rope.
    add_attention(builder, {.head_norms = true, .gated = true});
  } else {
    add_delta_net(builder);
  }
}

}  // namespace

void add_qwen35_layer(Builder& builder) {
  add_mixer(builder);
  add_feed_forward(builder, "post_attention_norm");
}

void add_qwen35moe_layer(Builder& builder) {
  add_mixer(builder);
  add_mixture(builder, "post_attention_norm", {.shared_expert = true});
}

}  // namespace diemux::arch
