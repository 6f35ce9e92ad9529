#include "model/convert/names.h"

#include <map>

namespace diemux::convert {
namespace {

// By whole name, or without the ".weight" or ".bias" that both formats add.
using Names = std::map<std::string, std::string>;

const Names& common_names() {
  static const Names names{
      {"token_embd", "embed_tokens"},
      {"output_norm", "norm"},
      {"attn_norm", "input_layernorm"},
      {"ffn_norm", "post_attention_layernorm"},
      {"post_attention_norm", "post_attention_layernorm"},
      {"attn_q", "self_attn.q_proj"},
      {"attn_k", "self_attn.k_proj"},
      {"attn_v", "self_attn.v_proj"},
      {"attn_q_norm", "self_attn.q_norm"},
      {"attn_k_norm", "self_attn.k_norm"},
      {"attn_output", "self_attn.o_proj"},
      {"attn_sinks.weight", "self_attn.sinks"},
      {"attn_q_a", "self_attn.q_a_proj"},
      {"attn_q_a_norm", "self_attn.q_a_layernorm"},
      {"attn_q_b", "self_attn.q_b_proj"},
      {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
      {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
      {"attn_k_b", "self_attn.kv_b_proj"},
      {"attn_v_b", "self_attn.kv_b_proj"},
      {"attn_qkv", "linear_attn.in_proj_qkv"},
      {"attn_gate", "linear_attn.in_proj_z"},
      {"ssm_conv1d", "linear_attn.conv1d"},
      {"ssm_alpha", "linear_attn.in_proj_a"},
      {"ssm_beta", "linear_attn.in_proj_b"},
      {"ssm_ba", "linear_attn.in_proj_ba"},
      {"ssm_a", "linear_attn.A_log"},
      {"ssm_dt.bias", "linear_attn.dt_bias"},
      {"ssm_norm", "linear_attn.norm"},
      {"ssm_out", "linear_attn.out_proj"},
      {"ffn_gate", "mlp.gate_proj"},
      {"ffn_up", "mlp.up_proj"},
      {"ffn_down", "mlp.down_proj"},
      {"ffn_gate_inp", "mlp.gate"},
      {"ffn_gate_exps", "gate_proj"},
      {"ffn_up_exps", "up_proj"},
      {"ffn_down_exps", "down_proj"},
      {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
      {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
      {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
      {"ffn_down_shexp", "mlp.shared_expert.down_proj"},
      {"nextn.eh_proj", "fc"},
      {"nextn.enorm", "pre_fc_norm_embedding"},
      {"nextn.hnorm", "pre_fc_norm_hidden"},
      {"nextn.shared_head_norm", "norm"},
  };
  return names;
}

const Names& gemma_names() {
  static const Names names{
      {"ffn_norm", "pre_feedforward_layernorm"},
      {"post_ffw_norm", "post_feedforward_layernorm"},
      {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
      {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
      {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
      {"ffn_gate_inp", "router.proj"},
      {"ffn_gate_inp.scale", "router.scale"},
      {"ffn_gate_up_exps.weight", "experts.gate_up_proj"},
      {"ffn_down_exps.weight", "experts.down_proj"},
      {"ffn_down_exps.scale", "router.per_expert_scale"},
      {"layer_output_scale.weight", "layer_scalar"},
      {"inp_gate", "per_layer_input_gate"},
      {"proj", "per_layer_projection"},
      {"post_norm", "post_per_layer_input_norm"},
      {"per_layer_token_embd", "embed_tokens_per_layer"},
      {"per_layer_model_proj", "per_layer_model_projection"},
      {"per_layer_proj_norm", "per_layer_projection_norm"},
  };
  return names;
}

const Names& glm_names() {
  static const Names names{
      {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
      {"ffn_gate_shexp", "mlp.shared_experts.gate_proj"},
      {"ffn_up_shexp", "mlp.shared_experts.up_proj"},
      {"ffn_down_shexp", "mlp.shared_experts.down_proj"},
  };
  return names;
}

const Names& bert_names() {
  static const Names names{
      {"token_embd", "embeddings.word_embeddings"},
      {"token_types", "embeddings.token_type_embeddings"},
      {"position_embd", "embeddings.position_embeddings"},
      {"token_embd_norm", "embeddings.LayerNorm"},
      {"attn_q", "attention.self.query"},
      {"attn_k", "attention.self.key"},
      {"attn_v", "attention.self.value"},
      {"attn_output", "attention.output.dense"},
      {"attn_output_norm", "attention.output.LayerNorm"},
      {"ffn_up", "intermediate.dense"},
      {"ffn_down", "output.dense"},
      {"layer_output_norm", "output.LayerNorm"},
      {"cls", "pooler.dense"},
      {"cls.output", "classifier"},
  };
  return names;
}

const Names& nomic_names() {
  static const Names names{
      {"token_embd", "embeddings.word_embeddings"},
      {"token_types", "embeddings.token_type_embeddings"},
      {"token_embd_norm", "emb_ln"},
      {"attn_qkv", "attn.Wqkv"},
      {"attn_output", "attn.out_proj"},
      {"attn_output_norm", "norm1"},
      {"ffn_up", "mlp.fc11"},
      {"ffn_gate", "mlp.fc12"},
      {"ffn_down", "mlp.fc2"},
      {"layer_output_norm", "norm2"},
  };
  return names;
}

// Where a family differs from common_names().
const Names& own_names(const layout::Shape& shape) {
  static const Names gpt_oss{{"ffn_gate_inp", "mlp.router"}};
  static const Names qwen3_next{{"attn_qkv", "linear_attn.in_proj_qkvz"},
                                {"attn_gate", "linear_attn.in_proj_qkvz"}};
  if (shape.is_gemma()) return gemma_names();
  if (shape.is_glm()) return glm_names();
  if (shape.architecture == "gpt-oss") return gpt_oss;
  if (shape.architecture == "qwen3next") return qwen3_next;
  if (shape.architecture == "bert") return bert_names();
  return shape.architecture == "nomic-bert" ? nomic_names() : common_names();
}

}  // namespace

std::string checkpoint_name(const layout::Shape& shape, const std::string& kind) {
  const std::string stem = kind.substr(0, kind.rfind('.'));
  const Names& own = own_names(shape);
  const Names& names = own.contains(kind) || own.contains(stem) ? own : common_names();
  return names.contains(kind) ? names.at(kind) : names.at(stem) + kind.substr(stem.size());
}

}  // namespace diemux::convert
