// OpenAI's gpt-oss.

#include "model/arch/architectures.h"
#include "model/arch/parts.h"

namespace diemux::arch {

void add_gpt_oss_layer(Builder& builder) {
  const Keys& keys = builder.keys();
  const bool has_window =
      keys.follows_pattern("attention.sliding_window_pattern", builder.layer(), 2);
  // Most files do not say that YaRN's bounds stay unrounded.
  add_attention(builder, {.window = has_window ? keys.size(kWindowKey) : 0,
                          .rope = RopeStyle{.rounds_yarn_bounds = false},
                          .has_sinks = true});
  add_mixture(builder, "post_attention_norm", {.activation = kernels::Activation::kClampedSilu});
}

}  // namespace diemux::arch
