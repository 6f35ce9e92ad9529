#include "model/arch/parts.h"

#include <initializer_list>
#include <string>

#include "model/arch/rope.h"

namespace diemux::arch {
namespace {

using kernels::BufferId;
using kernels::Combine;
using kernels::kNone;
using kernels::kResidual;
using kernels::TensorId;

constexpr std::uint32_t kMaxHeads = 1024;

// A projection by the name of its tensors, without ".weight" or ".bias".
struct Into {
  std::string name;
  BufferId output;
  Combine combine = Combine::kStore;
  BufferId sigmoid_scale = kNone;
};

void project(Builder& builder, std::string label, BufferId input, TensorId norm,
             std::initializer_list<Into> targets) {
  kernels::Project op{.input = input, .norm = norm, .epsilon = builder.epsilon()};
  for (const Into& into : targets) {
    const std::uint32_t rows = builder.width_of(into.output);
    op.projections.at(op.count++) = {
        .weight = builder.matrix(into.name + ".weight", builder.width_of(input), rows),
        .output = into.output,
        .combine = into.combine,
        .bias = builder.optional_vector(into.name + ".bias", rows),
        .sigmoid_scale = into.sigmoid_scale};
  }
  builder.emit(std::move(label), op);
}

// Starts a part, and gives the norm of its input.
TensorId begin_part(Builder& builder, std::string_view norm) {
  builder.release_buffers();
  return builder.vector(std::string(norm) + ".weight", {builder.width()});
}

void add_to_residual(Builder& builder, const std::string& name, BufferId input,
                     BufferId sigmoid_scale = kNone) {
  project(builder, name, input, kNone, {{name, kResidual, Combine::kAdd, sigmoid_scale}});
}

kernels::Attention attention_shape(const Keys& keys, std::uint32_t width, std::uint32_t layer) {
  kernels::Attention op;
  op.heads = keys.size("attention.head_count", kMaxHeads);
  op.kv_heads = keys.layers_size_or("attention.head_count_kv", layer, op.heads);
  keys.require(op.heads % op.kv_heads == 0, "attention.head_count_kv", op.kv_heads,
               "it must divide the number of heads");
  op.head_size = keys.size_or("attention.key_length", width / op.heads, kernels::kMaxHeadSize);
  keys.require(op.head_size % 8 == 0, "attention.key_length", op.head_size,
               "only multiples of 8 are supported");
  const std::uint32_t value_size = keys.size_or("attention.value_length", op.head_size);
  keys.require(value_size == op.head_size, "attention.value_length", value_size,
               "only values as long as the keys are supported");
  op.rotary_size = keys.size_or("rope.dimension_count", op.head_size, op.head_size);
  keys.require(op.rotary_size % 2 == 0, "rope.dimension_count", op.rotary_size, "it must be even");
  return op;
}

kernels::DeltaNet delta_net_shape(const Keys& keys) {
  kernels::DeltaNet op;
  op.key_heads = keys.size("ssm.group_count", kMaxHeads);
  op.value_heads = keys.size("ssm.time_step_rank", kMaxHeads);
  keys.require(op.value_heads % op.key_heads == 0, "ssm.group_count", op.key_heads,
               "it must divide ssm.time_step_rank");
  op.head_size = keys.size("ssm.state_size");
  keys.require(op.head_size == 32 || op.head_size == 64 || op.head_size == 128, "ssm.state_size",
               op.head_size, "only 32, 64 and 128 are supported");
  const std::uint32_t inner_size = keys.size("ssm.inner_size");
  keys.require(inner_size == op.value_heads * op.head_size, "ssm.inner_size", inner_size,
               "only ssm.time_step_rank times ssm.state_size is supported");
  keys.require(keys.get_or("ssm.v_head_reordered", true), "ssm.v_head_reordered", 0,
               "only the usual order of value heads is supported; use a newer conversion");
  const std::uint32_t taps = keys.size("ssm.conv_kernel");
  keys.require(taps == kernels::kConvTaps, "ssm.conv_kernel", taps, "only 4 is supported");
  return op;
}

}  // namespace

void add_attention(Builder& builder, const AttentionStyle& style) {
  const TensorId norm = begin_part(builder, "attn_norm");
  kernels::Attention op = attention_shape(builder.keys(), builder.width(), builder.layer());
  op.gated = style.gated ? 1 : 0;
  op.pairs = style.pairs;
  op.epsilon = builder.epsilon();
  op.query = builder.buffer(op.heads * op.head_size * (1 + op.gated));
  op.key = builder.buffer(op.kv_heads * op.head_size);
  op.value = builder.buffer(op.kv_heads * op.head_size);
  op.output = builder.buffer(op.heads * op.head_size);
  project(builder, "attn_qkv", kResidual, norm,
          {{"attn_q", op.query}, {"attn_k", op.key}, {"attn_v", op.value}});

  if (style.head_norms) {
    op.query_norm = builder.vector("attn_q_norm.weight", {op.head_size});
    op.key_norm = builder.vector("attn_k_norm.weight", {op.head_size});
  }
  const float factor = rope_score_factor(builder.keys());
  if (op.rotary_size == op.head_size) {
    op.score_factor = factor;
  } else if (factor != 1) {
    builder.keys().require(style.head_norms, "rope.dimension_count", op.rotary_size,
                           "with YaRN this architecture must turn the whole head");
    builder.scale_first_values(op.query_norm, op.rotary_size, factor);
  }
  op.frequencies = builder.computed("rope frequencies",
                                    [&] { return rope_frequencies(builder, op.rotary_size); });
  builder.emit("attention", op);
  add_to_residual(builder, "attn_output", op.output);
}

void add_delta_net(Builder& builder) {
  const TensorId norm = begin_part(builder, "attn_norm");
  kernels::DeltaNet op = delta_net_shape(builder.keys());
  const std::uint32_t channels = (2 * op.key_heads + op.value_heads) * op.head_size;
  op.epsilon = builder.epsilon();
  op.qkv = builder.buffer(channels);
  op.gate = builder.buffer(op.value_heads * op.head_size);
  op.alpha = builder.buffer(op.value_heads);
  op.beta = builder.buffer(op.value_heads);
  op.output = builder.buffer(op.value_heads * op.head_size);
  // Despite their names, attn_qkv and attn_gate belong here.
  project(builder, "ssm_in", kResidual, norm,
          {{"attn_qkv", op.qkv},
           {"attn_gate", op.gate},
           {"ssm_alpha", op.alpha},
           {"ssm_beta", op.beta}});

  op.convolution = builder.vector("ssm_conv1d.weight", {kernels::kConvTaps, channels});
  op.decay = builder.vector("ssm_a", {op.value_heads});
  // Ollama's converter leaves out the suffix.
  op.alpha_bias =
      builder.vector(builder.has("ssm_dt") ? "ssm_dt" : "ssm_dt.bias", {op.value_heads});
  op.norm = builder.vector("ssm_norm.weight", {op.head_size});
  builder.emit("delta_net", op);
  add_to_residual(builder, "ssm_out", op.output);
}

void add_feed_forward(Builder& builder, std::string_view norm_name) {
  const TensorId norm = begin_part(builder, norm_name);
  const BufferId hidden = builder.buffer(builder.keys().size("feed_forward_length"));
  project(builder, "ffn_gate_up", kResidual, norm,
          {{"ffn_gate", hidden}, {"ffn_up", hidden, Combine::kGate}});
  add_to_residual(builder, "ffn_down", hidden);
}

void add_mixture(Builder& builder, std::string_view norm_name, const MixtureStyle& style) {
  const Keys& keys = builder.keys();
  const std::uint32_t width = builder.width();
  const std::uint32_t experts = keys.size("expert_count", kernels::kMaxExperts);
  const std::uint32_t hidden = keys.size(style.width_key);
  kernels::Experts op;
  op.norm = begin_part(builder, norm_name);
  op.scores = builder.buffer(experts);
  op.epsilon = builder.epsilon();
  op.used = keys.size("expert_used_count", std::min(experts, kernels::kMaxExpertsUsed));
  if (builder.has("ffn_gate_up_exps.weight")) {
    op.gate = builder.half_of_fused("ffn_gate_up_exps.weight", 0, width, hidden, experts);
    op.up = builder.half_of_fused("ffn_gate_up_exps.weight", 1, width, hidden, experts);
  } else {
    op.gate = builder.matrix("ffn_gate_exps.weight", width, hidden, experts);
    op.up = builder.matrix("ffn_up_exps.weight", width, hidden, experts);
  }
  op.down = builder.matrix("ffn_down_exps.weight", hidden, width, experts);

  if (!style.shared_expert) {
    project(builder, "router", kResidual, op.norm, {{"ffn_gate_inp", op.scores}});
    builder.emit("experts", op);
    return;
  }
  // The shared expert reads the residual before the others add to it.
  const BufferId shared_gate = builder.buffer(1);
  const BufferId shared = builder.buffer(keys.size("expert_shared_feed_forward_length"));
  project(builder, "router", kResidual, op.norm,
          {{"ffn_gate_inp", op.scores},
           {"ffn_gate_inp_shexp", shared_gate},
           {"ffn_gate_shexp", shared},
           {"ffn_up_shexp", shared, Combine::kGate}});
  builder.emit("experts", op);
  add_to_residual(builder, "ffn_down_shexp", shared, shared_gate);
}

}  // namespace diemux::arch
