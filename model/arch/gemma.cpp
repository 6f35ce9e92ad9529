// Gemma 3, and Gemma 4: dense, with experts, and the small ones that share KV and have an input for
// each layer.

#include <cmath>

#include "model/arch/architectures.h"
#include "model/arch/parts.h"

namespace diemux::arch {
namespace {

using kernels::BufferId;
using kernels::kNone;
using kernels::kResidual;

constexpr kernels::Activation kGelu = kernels::Activation::kTanhGelu;
constexpr std::string_view kLayerInputKey = "embedding_length_per_layer_input";

float root(std::uint32_t size) {
  return static_cast<float>(std::sqrt(size));
}

bool has_window(const Keys& keys, std::uint32_t layer) {
  return keys.get_or(kWindowKey, 0U) > 0 &&
         keys.follows_pattern("attention.sliding_window_pattern", layer, 6);
}

AttentionStyle attention_of(const Builder& builder) {
  const bool is_local = has_window(builder.keys(), builder.layer());
  return {.head_norms = true,
          .window = is_local ? builder.keys().size(kWindowKey) : 0,
          .rope = RopeStyle{.is_local = is_local},
          .post_norm = "post_attention_norm"};
}

// The last layers read the KV of the latest earlier layer of their kind.
bool borrows(Builder& builder) {
  constexpr std::string_view kKey = "attention.shared_kv_layers";
  const Keys& keys = builder.keys();
  const std::uint32_t layers = keys.size("block_count");
  const std::uint32_t shared = keys.get_or(kKey, 0U);
  std::uint32_t end = layers - std::min(shared, layers);
  if (builder.layer() < end) return false;
  while (end > 0 && has_window(keys, end - 1) != has_window(keys, builder.layer())) --end;
  keys.require(end > 0, kKey, shared, "that leaves a layer with no keys to share");
  builder.borrow_from(end - 1);
  return true;
}

// They depend on the token alone, so each stage computes those of its own layers.
void add_layer_inputs(Builder& builder, LayerRange layers) {
  const std::uint32_t size = builder.keys().size(kLayerInputKey, 1 << 12);
  const std::uint32_t all = builder.keys().size("block_count") * size;
  const kernels::Run own{layers.first * size, layers.count * size};
  const auto tokens = static_cast<std::uint32_t>(builder.file().tensor(kEmbedding).shape.back());
  builder.release_buffers();
  const BufferId inputs = builder.buffer(own.count);
  builder.keep_layer_inputs({inputs, layers.first});

  const BufferId embedding = builder.buffer(builder.width());
  builder.emit("embed",
               kernels::Embed{builder.matrix(kEmbedding, builder.width(), tokens), embedding});
  project(builder, "layer_inputs", embedding, kNone,
          {from_fused("per_layer_model_proj", {{own}, all}, inputs)});
  const BufferId looked_up = builder.buffer(own.count);
  builder.emit("embed",
               kernels::Embed{builder.some_columns("per_layer_token_embd.weight", all, own, tokens),
                              looked_up});
  builder.emit("norm",
               kernels::Rescale{.input = looked_up, .output = looked_up, .factor = root(size)});
  builder.emit("norm",
               kernels::Rescale{.input = inputs,
                                .output = inputs,
                                .norm = kernels::NormKind::kRms,
                                .epsilon = builder.epsilon(),
                                .weight = builder.vector("per_layer_proj_norm.weight", {size}),
                                .addend = looked_up,
                                .factor = 1 / root(2),
                                .groups = layers.count});
}

BufferId take_layer_input(Builder& builder) {
  const std::uint32_t size = builder.keys().size(kLayerInputKey);
  const Builder::LayerInputs& inputs = builder.layer_inputs();
  builder.release_buffers();
  const BufferId gate = builder.buffer(size);
  project(builder, "inp_gate", kResidual, kNone, {{"inp_gate", gate}});
  builder.emit("activation", kernels::Activate{kGelu, gate, inputs.buffer,
                                               (builder.layer() - inputs.first_layer) * size});
  return project_out(builder, "proj", gate);
}

BufferId add_dense(Builder& builder, kernels::TensorId norm) {
  return project_out(builder, "ffn_down", add_hidden_layer(builder, norm, kGelu));
}

// Gives N(the dense FFN's result) + N(the experts').
BufferId add_dense_and_experts(Builder& builder, kernels::TensorId dense_norm) {
  const MixtureStyle style{
      .activation = kGelu,
      .route = kernels::Route{
          .scales = builder.vector("ffn_down_exps.scale", {expert_count(builder.keys())})}};
  kernels::Experts experts = experts_of(builder, norm_of(builder, "pre_ffw_norm_2"), style);
  experts.output = builder.buffer(builder.width());
  experts.combine = kernels::Combine::kStore;
  const kernels::TensorId router_norm = builder.vector("ffn_gate_inp.scale", {builder.width()});
  builder.scale_first_values(router_norm, builder.width(), 1 / root(builder.width()));

  // In this order, a GPU runs the router beside the dense FFN, and all norms in one launch.
  project(builder, "router", kResidual, router_norm, {{"ffn_gate_inp", experts.scores}});
  const BufferId dense = add_dense(builder, dense_norm);
  add_experts(builder, experts, style);
  builder.emit("norm", normed(builder, dense, "post_ffw_norm_1", dense));
  builder.emit("norm", normed(builder, experts.output, "post_ffw_norm_2", dense, dense));
  return dense;
}

}  // namespace

void begin_gemma_stage(Builder& builder, LayerRange layers, bool embeds) {
  if (embeds) {
    builder.emit(
        "norm",
        kernels::Rescale{.input = kResidual, .output = kResidual, .factor = root(builder.width())});
  }
  if (layers.count > 0 && builder.keys().get_or(kLayerInputKey, 0U) > 0) {
    add_layer_inputs(builder, layers);
  }
}

void add_gemma3_layer(Builder& builder) {
  // No key says that the 27B has a scale of its own, so it is known by its depth.
  constexpr std::uint32_t kLayersOf27b = 62;
  const Keys& keys = builder.keys();
  AttentionStyle attention = attention_of(builder);
  if (keys.size("block_count") == kLayersOf27b) {
    attention.score_scale =
        1 / root(builder.width() / keys.size("attention.head_count", builder.width()));
  }
  add_attention(builder, attention);
  add_normed(builder, add_dense(builder, begin_part(builder, "ffn_norm")), "post_ffw_norm");
}

void add_gemma4_layer(Builder& builder) {
  AttentionStyle attention = attention_of(builder);
  attention.size_suffix = attention.window > 0 ? "_swa" : "";
  attention.score_scale = 1;
  attention.normalises_values = true;
  attention.stores = !borrows(builder);
  add_attention(builder, attention);

  const kernels::TensorId norm = begin_part(builder, "ffn_norm");
  const BufferId result = builder.has("ffn_gate_inp.weight") ? add_dense_and_experts(builder, norm)
                                                             : add_dense(builder, norm);
  const kernels::TensorId scale = builder.optional_vector("layer_output_scale.weight", 1);
  if (builder.layer_inputs().buffer == kNone) {
    return add_normed(builder, result, "post_ffw_norm", scale);
  }
  add_normed(builder, result, "post_ffw_norm");
  add_normed(builder, take_layer_input(builder), "post_norm", scale);
}

}  // namespace diemux::arch
