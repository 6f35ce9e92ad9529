#include <bit>

#include "model/arch/parts.h"

namespace diemux::arch {
namespace {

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

// In a fused matrix, each key head has its q, its k, its value heads' v and then their gates.
std::vector<Into> main_projections(const Builder& builder, const kernels::DeltaNet& op) {
  // Despite their names, attn_qkv and attn_gate belong here.
  if (!builder.has("ssm_in.weight")) return {{"attn_qkv", op.qkv}, {"attn_gate", op.gate}};
  const std::uint32_t size = op.head_size;
  const std::uint32_t values = op.value_heads / op.key_heads * size;
  const auto rows = [&](kernels::Run run) {
    return in_each_period(op.key_heads, 2 * (size + values), run);
  };
  RowChoice qkv = rows({0, size});
  for (const RowChoice& more : {rows({size, size}), rows({2 * size, values})}) {
    qkv.runs.insert(qkv.runs.end(), more.runs.begin(), more.runs.end());
  }
  return {from_fused("ssm_in", qkv, op.qkv),
          from_fused("ssm_in", rows({2 * size + values, values}), op.gate)};
}

// So that each slice of the product after the net has the values of its own key heads. That needs
// the matrix's columns in another order, and they move only in whole blocks.
std::uint32_t keys_of_a_slice(const kernels::DeltaNet& op) {
  constexpr std::uint32_t kBlock = kernels::kSliceBlockUnits * kernels::kUnitColumns;
  const std::uint32_t keys = op.key_heads / kernels::kSlices;
  const bool can_bundle = op.has_adjacent_values == 0 && std::has_single_bit(op.key_heads) &&
                          keys * op.head_size % kBlock == 0;
  return can_bundle ? keys : 0;
}

}  // namespace

void add_delta_net(Builder& builder, ValueHeads order) {
  const kernels::TensorId norm = begin_part(builder, "attn_norm");
  kernels::DeltaNet op = delta_net_shape(builder.keys());
  const std::uint32_t channels = (2 * op.key_heads + op.value_heads) * op.head_size;
  op.epsilon = builder.epsilon();
  op.has_adjacent_values = order == ValueHeads::kAdjacent ? 1 : 0;
  op.bundled_keys = keys_of_a_slice(op);
  op.qkv = builder.buffer(channels);
  op.gate = builder.buffer(op.value_heads * op.head_size);
  op.alpha = builder.buffer(op.value_heads);
  op.beta = builder.buffer(op.value_heads);
  op.output = builder.buffer(op.value_heads * op.head_size);
  std::vector<Into> inputs{
      {"attn_qkv", op.qkv}, {"attn_gate", op.gate}, {"ssm_alpha", op.alpha}, {"ssm_beta", op.beta}};
  if (order == ValueHeads::kAdjacent) {
    // Each key head has its value heads' betas, and then their alphas.
    const std::uint32_t group = op.value_heads / op.key_heads;
    inputs = main_projections(builder, op);
    for (const auto& [first, output] : {std::pair(group, op.alpha), std::pair(0U, op.beta)}) {
      inputs.push_back(
          from_fused("ssm_ba", in_each_period(op.key_heads, 2 * group, {first, group}), output));
    }
  }
  project(builder, "ssm_in", kernels::kResidual, norm, inputs);

  op.convolution = builder.vector("ssm_conv1d.weight", {kernels::kConvTaps, channels});
  op.decay = builder.vector("ssm_a", {op.value_heads});
  // Ollama's converter leaves out the suffix.
  op.alpha_bias =
      builder.vector(builder.has("ssm_dt") ? "ssm_dt" : "ssm_dt.bias", {op.value_heads});
  op.norm = builder.vector("ssm_norm.weight", {op.head_size});
  builder.emit("delta_net", op);
  end_part(builder, "ssm_out", op.output);
  builder.deal_columns(
      builder.matrix("ssm_out.weight", builder.width_of(op.output), builder.width()),
      op.bundled_keys * op.head_size);
}

}  // namespace diemux::arch
