// Llama 2 and 3, Mistral, Mixtral and SmolLM.

#include "model/arch/architectures.h"
#include "model/arch/parts.h"

namespace diemux::arch {

void add_llama_layer(Builder& builder) {
  // Conversion to GGUF reorders the rows of Q and K, which makes the rotated pairs adjacent.
  add_attention(builder, {.pairs = kernels::RopePairs::kAdjacent});
  if (builder.keys().get_or("expert_count", 0U) == 0) {
    add_feed_forward(builder, "ffn_norm");
  } else {
    add_mixture(builder, "ffn_norm", {.width_key = "feed_forward_length"});
  }
}

}  // namespace diemux::arch
