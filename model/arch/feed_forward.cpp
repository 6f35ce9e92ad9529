#include <algorithm>

#include "model/arch/parts.h"

namespace diemux::arch {
namespace {

using kernels::BufferId;
using kernels::Combine;
using kernels::kNone;
using kernels::kResidual;
using kernels::TensorId;

std::uint32_t shared_width(const Keys& keys, const MixtureStyle& style) {
  if (style.shared_expert == SharedExpert::kGated) {
    return keys.size("expert_shared_feed_forward_length");
  }
  return keys.size("expert_shared_count", kernels::kMaxExperts) * keys.size(style.width_key);
}

}  // namespace

BufferId add_hidden_layer(Builder& builder, TensorId norm, kernels::Activation activation) {
  const std::uint32_t width = builder.keys().layers_size("feed_forward_length", builder.layer());
  const BufferId hidden = builder.buffer(width);
  if (activation == kernels::Activation::kSilu) {
    project(builder, "ffn_gate_up", kResidual, norm,
            {{"ffn_gate", hidden}, {"ffn_up", hidden, Combine::kGate}});
    return hidden;
  }
  const BufferId up = builder.buffer(width);
  project(builder, "ffn_gate_up", kResidual, norm, {{"ffn_gate", hidden}, {"ffn_up", up}});
  builder.emit("activation", kernels::Activate{activation, hidden, up});
  return hidden;
}

void add_feed_forward(Builder& builder, std::string_view norm) {
  end_part(builder, "ffn_down",
           add_hidden_layer(builder, begin_part(builder, norm), kernels::Activation::kSilu));
}

std::uint32_t expert_count(const Keys& keys) {
  return keys.size("expert_count", kernels::kMaxExperts);
}

kernels::Experts experts_of(Builder& builder, TensorId norm, const MixtureStyle& style) {
  const Keys& keys = builder.keys();
  const std::uint32_t width = builder.width();
  const std::uint32_t experts = expert_count(keys);
  const std::uint32_t hidden = keys.size(style.width_key);
  kernels::Experts op{
      .scores = builder.buffer(experts),
      .norm = norm,
      .epsilon = builder.epsilon(),
      .used = keys.size("expert_used_count", std::min(experts, kernels::kMaxExpertsUsed)),
      .activation = style.activation};
  if (constexpr std::string_view kFused = "ffn_gate_up_exps.weight"; builder.has(kFused)) {
    op.gate = builder.some_rows(kFused, width, {{{0, hidden}}, 2 * hidden}, experts);
    op.up = builder.some_rows(kFused, width, {{{hidden, hidden}}, 2 * hidden}, experts);
  } else {
    op.gate = builder.matrix("ffn_gate_exps.weight", width, hidden, experts);
    op.up = builder.matrix("ffn_up_exps.weight", width, hidden, experts);
  }
  op.down = builder.matrix("ffn_down_exps.weight", hidden, width, experts);
  const auto bias = [&](std::string_view name, std::uint32_t rows) {
    return builder.has(name) ? builder.vector(name, {rows, experts}) : kNone;
  };
  op.gate_bias = bias("ffn_gate_exps.bias", hidden);
  op.up_bias = bias("ffn_up_exps.bias", hidden);
  op.down_bias = bias("ffn_down_exps.bias", width);
  return op;
}

void add_experts(Builder& builder, kernels::Experts experts, const MixtureStyle& style) {
  if (std::optional<kernels::Route> route = style.route) {
    route->scores = experts.scores;
    route->used = experts.used;
    builder.emit("route", *route);
    experts.is_routed = 1;
  }
  builder.emit("experts", experts);
}

void add_mixture(Builder& builder, std::string_view norm, const MixtureStyle& style) {
  const kernels::Experts op = experts_of(builder, begin_part(builder, norm), style);
  std::vector<Into> firsts{{"ffn_gate_inp", op.scores}};
  BufferId shared_gate = kNone;
  BufferId shared = kNone;
  // The shared expert reads the residual before the others add to it.
  if (style.shared_expert == SharedExpert::kGated) {
    firsts.push_back({"ffn_gate_inp_shexp", shared_gate = builder.buffer(1)});
  }
  if (style.shared_expert != SharedExpert::kNone) {
    shared = builder.buffer(shared_width(builder.keys(), style));
    firsts.push_back({"ffn_gate_shexp", shared});
    firsts.push_back({"ffn_up_shexp", shared, Combine::kGate});
  }
  project(builder, "router", kResidual, op.norm, firsts);
  add_experts(builder, op, style);
  if (shared == kNone) return;
  project(builder, "ffn_down_shexp", shared, kNone,
          {{"ffn_down_shexp", kResidual, Combine::kAdd, shared_gate}});
}

}  // namespace diemux::arch
