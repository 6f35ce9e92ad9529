#include <cmath>
#include <string>

#include "model/arch/parts.h"

namespace diemux::arch {
namespace {

using kernels::BufferId;
using kernels::kNone;
using kernels::kResidual;

std::uint32_t size_in_steps(const Keys& keys, const std::string& key, std::uint32_t size,
                            std::uint32_t step) {
  keys.require(size % step == 0, key, size,
               "only multiples of " + std::to_string(step) + " are supported");
  return size;
}

kernels::Attention attention_shape(const Builder& builder, const AttentionStyle& style) {
  const Keys& keys = builder.keys();
  const std::string suffix(style.size_suffix);
  kernels::Attention op;
  op.heads = keys.size("attention.head_count", kMaxHeads);
  op.kv_heads = keys.layers_size_or("attention.head_count_kv", builder.layer(), op.heads);
  keys.require(op.heads % op.kv_heads == 0, "attention.head_count_kv", op.kv_heads,
               "it must divide the number of heads");
  const std::string key_length = "attention.key_length" + suffix;
  op.head_size =
      size_in_steps(keys, key_length,
                    keys.size_or(key_length, builder.width() / op.heads, kernels::kMaxHeadSize), 8);
  const std::string value_length = "attention.value_length" + suffix;
  const std::uint32_t value_size = keys.size_or(value_length, op.head_size);
  keys.require(value_size == op.head_size, value_length, value_size,
               "only values as long as the keys are supported");
  if (!style.rope) return op;
  const std::string turned = "rope.dimension_count" + suffix;
  op.rotary_size = keys.size_or(turned, op.head_size, op.head_size);
  keys.require(op.rotary_size % 2 == 0, turned, op.rotary_size, "it must be even");
  return op;
}

// Gives the operation its inputs.
std::vector<Into> input_projections(Builder& builder, kernels::Attention& op,
                                    const AttentionStyle& style) {
  const std::uint32_t queries = op.heads * op.head_size * (1 + op.gated);
  const std::uint32_t keys = op.kv_heads * op.head_size;
  op.query = builder.buffer(queries);
  if (!style.stores) {
    for (const char* name : {"attn_k.weight", "attn_v.weight", "attn_k_norm.weight"}) {
      builder.spare(name);
    }
    return {{"attn_q", op.query}};
  }
  op.value = op.key = builder.buffer(keys);
  if (style.normalises_values && !builder.has("attn_v.weight")) {
    return {{"attn_q", op.query}, {"attn_k", op.key}};
  }
  op.value = builder.buffer(keys);
  if (!builder.has("attn_qkv.weight")) {
    return {{"attn_q", op.query}, {"attn_k", op.key}, {"attn_v", op.value}};
  }
  const auto rows = [&](std::uint32_t first, BufferId output) {
    return from_fused("attn_qkv", {{{first, builder.width_of(output)}}, queries + 2 * keys},
                      output);
  };
  return {rows(0, op.query), rows(queries, op.key), rows(queries + keys, op.value)};
}

void add_rope(Builder& builder, kernels::Attention& op, RopeStyle style) {
  const float factor = rope_score_factor(builder.keys(), style);
  if (op.rotary_size == op.head_size && !op.is_latent()) {
    op.score_factor *= factor;
  } else if (factor != 1) {
    builder.keys().require(op.query_norm != kNone, "rope.dimension_count", op.rotary_size,
                           "with YaRN this architecture must turn the whole head");
    builder.scale_first_values(op.query_norm, op.rotary_size, factor);
  }
  op.frequencies = rope_frequencies(builder, op.rotary_size, style);
}

BufferId project_heads(Builder& builder, const std::string& name, BufferId input,
                       std::uint32_t heads, std::uint32_t head_rows) {
  const BufferId output = builder.buffer(heads * head_rows);
  const kernels::TensorId stack =
      builder.matrix(name + ".weight", builder.width_of(input) / heads, head_rows, heads);
  builder.emit(name, kernels::ProjectHeads{input, stack, output});
  return output;
}

}  // namespace

void add_attention(Builder& builder, const AttentionStyle& style) {
  const kernels::TensorId norm = begin_part(builder, style.norm);
  kernels::Attention op = attention_shape(builder, style);
  op.gated = style.gated ? 1 : 0;
  op.pairs = style.pairs;
  op.epsilon = builder.epsilon();
  op.window = style.window;
  op.sees_whole_span = style.sees_whole_text ? 1 : 0;
  op.normalises_values = style.normalises_values ? 1 : 0;
  op.temperature = style.temperature;
  op.temperature_period = style.temperature_period;
  if (style.score_scale) op.score_factor = *style.score_scale / op.score_scale();
  const std::vector<Into> inputs = input_projections(builder, op, style);
  op.output = builder.buffer(op.heads * op.head_size);
  project(builder, "attn_qkv", kResidual, norm, inputs);

  if (style.head_norms) {
    op.query_norm = builder.vector("attn_q_norm.weight", {op.head_size});
    if (style.stores) op.key_norm = builder.vector("attn_k_norm.weight", {op.head_size});
  }
  if (style.has_sinks) op.sinks = builder.vector("attn_sinks.weight", {op.heads});
  if (style.rope) add_rope(builder, op, *style.rope);
  builder.emit("attention", op);
  end_part(builder, "attn_output", op.output, style.post_norm);
}

// Only the latent is kept. Each head's query is lifted to it, and its result lowered from it.
void add_latent_attention(Builder& builder) {
  const Keys& keys = builder.keys();
  const auto size = [&](const std::string& key, std::uint32_t highest, std::uint32_t step) {
    return size_in_steps(keys, key, keys.size(key, highest), step);
  };
  const kernels::TensorId norm = begin_part(builder, "attn_norm");
  kernels::Attention op{.heads = keys.size("attention.head_count", kernels::kMaxExperts),
                        .kv_heads = 1,
                        .head_size = size("attention.kv_lora_rank", kernels::kMaxHeadSize, 32),
                        .epsilon = builder.epsilon(),
                        .rotary_size = size("rope.dimension_count", kernels::kMaxHeadTail, 8)};
  const std::uint32_t query_size = keys.size("attention.key_length_mla", kernels::kMaxHeadSize);
  keys.require(query_size > op.rotary_size, "attention.key_length_mla", query_size,
               "it must exceed rope.dimension_count");
  const std::uint32_t unturned = query_size - op.rotary_size;
  op.score_factor = std::sqrt(static_cast<float>(op.head_size) / static_cast<float>(query_size));

  const std::uint32_t query_rank = keys.size("attention.q_lora_rank");
  const BufferId low_query = builder.buffer(query_rank);
  op.key = builder.buffer(op.head_size);
  op.key_tail = builder.buffer(op.rotary_size);
  const std::uint32_t key_size = op.head_size + op.rotary_size;
  project(builder, "attn_qkv", kResidual, norm,
          {{"attn_q_a", low_query},
           from_fused("attn_kv_a_mqa", {{{0, op.head_size}}, key_size}, op.key),
           from_fused("attn_kv_a_mqa", {{{op.head_size, op.rotary_size}}, key_size}, op.key_tail)});
  const BufferId query = builder.buffer(op.heads * unturned);
  op.query_tail = builder.buffer(op.heads * op.rotary_size);
  project(builder, "attn_q_b", low_query, builder.vector("attn_q_a_norm.weight", {query_rank}),
          {from_fused("attn_q_b", in_each_period(op.heads, query_size, {0, unturned}), query),
           from_fused("attn_q_b", in_each_period(op.heads, query_size, {unturned, op.rotary_size}),
                      op.query_tail)});
  op.query = project_heads(builder, "attn_k_b", query, op.heads, op.head_size);

  op.key_norm = builder.vector("attn_kv_a_norm.weight", {op.head_size});
  op.output = builder.buffer(op.heads * op.head_size);
  add_rope(builder, op, {});
  builder.emit("attention", op);
  const std::uint32_t value_size = size("attention.value_length_mla", kernels::kMaxHeadSize, 32);
  end_part(builder, "attn_output",
           project_heads(builder, "attn_v_b", op.output, op.heads, value_size));
}

}  // namespace diemux::arch
