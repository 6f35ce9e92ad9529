// Qwen3, dense and with experts.

#include "model/arch/architectures.h"
#include "model/arch/parts.h"

namespace diemux::arch {

void add_qwen3_layer(Builder& builder) {
  add_attention(builder, {.head_norms = true});
  add_feed_forward(builder, "ffn_norm");
}

void add_qwen3moe_layer(Builder& builder) {
  add_attention(builder, {.head_norms = true});
  add_mixture(builder, "ffn_norm", {});
}

}  // namespace diemux::arch
