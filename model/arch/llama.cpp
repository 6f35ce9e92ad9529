// Llama 2 and 3, Mistral, Mixtral and SmolLM.

#include "model/arch/architectures.h"
#include "model/arch/parts.h"

namespace diemux::arch {
namespace {

void add_layer(Builder& builder, AttentionStyle attention) {
  // Conversion to GGUF reorders the rows of Q and K, which makes the rotated pairs adjacent.
  attention.pairs = kernels::RopePairs::kAdjacent;
  add_attention(builder, attention);
  if (builder.keys().get_or("expert_count", 0U) == 0) {
    add_feed_forward(builder, "ffn_norm");
  } else {
    add_mixture(builder, "ffn_norm", {.width_key = "feed_forward_length"});
  }
}

}  // namespace

void add_llama_layer(Builder& builder) {
  add_layer(builder, {});
}

void add_mistral3_layer(Builder& builder) {
  constexpr std::string_view kTemperature = "attention.temperature_scale";
  const Keys& keys = builder.keys();
  if (keys.get_or(kTemperature, 0.0F) == 0) return add_layer(builder, {});
  add_layer(builder,
            {.temperature = keys.positive(kTemperature),
             .temperature_period = keys.size("rope.scaling.original_context_length", UINT32_MAX)});
}

}  // namespace diemux::arch
