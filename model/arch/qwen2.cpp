// Qwen2 and Qwen2.5, whose Q, K and V have biases.

#include "model/arch/architectures.h"
#include "model/arch/parts.h"

namespace diemux::arch {

void add_qwen2_layer(Builder& builder) {
  add_attention(builder, {});
  add_feed_forward(builder, "ffn_norm");
}

}  // namespace diemux::arch
