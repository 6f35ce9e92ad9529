#include "model/convert/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/gguf/io.h"

namespace diemux::convert {
namespace {

using Order = std::vector<std::uint64_t>;

const std::string& checkpoint_name(const std::string& kind) {
  static const std::map<std::string, std::string> names{
      {"token_embd.weight", "embed_tokens.weight"},
      {"output_norm.weight", "norm.weight"},
      {"attn_norm.weight", "input_layernorm.weight"},
      {"ffn_norm.weight", "post_attention_layernorm.weight"},
      {"post_attention_norm.weight", "post_attention_layernorm.weight"},
      {"attn_q.weight", "self_attn.q_proj.weight"},
      {"attn_k.weight", "self_attn.k_proj.weight"},
      {"attn_v.weight", "self_attn.v_proj.weight"},
      {"attn_q.bias", "self_attn.q_proj.bias"},
      {"attn_k.bias", "self_attn.k_proj.bias"},
      {"attn_v.bias", "self_attn.v_proj.bias"},
      {"attn_q_norm.weight", "self_attn.q_norm.weight"},
      {"attn_k_norm.weight", "self_attn.k_norm.weight"},
      {"attn_output.weight", "self_attn.o_proj.weight"},
      {"attn_qkv.weight", "linear_attn.in_proj_qkv.weight"},
      {"attn_gate.weight", "linear_attn.in_proj_z.weight"},
      {"ssm_conv1d.weight", "linear_attn.conv1d.weight"},
      {"ssm_alpha.weight", "linear_attn.in_proj_a.weight"},
      {"ssm_beta.weight", "linear_attn.in_proj_b.weight"},
      {"ssm_a", "linear_attn.A_log"},
      {"ssm_dt.bias", "linear_attn.dt_bias"},
      {"ssm_norm.weight", "linear_attn.norm.weight"},
      {"ssm_out.weight", "linear_attn.out_proj.weight"},
      {"ffn_gate.weight", "mlp.gate_proj.weight"},
      {"ffn_up.weight", "mlp.up_proj.weight"},
      {"ffn_down.weight", "mlp.down_proj.weight"},
      {"ffn_gate_inp.weight", "mlp.gate.weight"},
      {"ffn_gate_exps.weight", "gate_proj.weight"},
      {"ffn_up_exps.weight", "up_proj.weight"},
      {"ffn_down_exps.weight", "down_proj.weight"},
      {"ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight"},
      {"ffn_gate_shexp.weight", "mlp.shared_expert.gate_proj.weight"},
      {"ffn_up_shexp.weight", "mlp.shared_expert.up_proj.weight"},
      {"ffn_down_shexp.weight", "mlp.shared_expert.down_proj.weight"},
      {"nextn.eh_proj.weight", "fc.weight"},
      {"nextn.enorm.weight", "pre_fc_norm_embedding.weight"},
      {"nextn.hnorm.weight", "pre_fc_norm_hidden.weight"},
      {"nextn.shared_head_norm.weight", "norm.weight"},
  };
  return names.at(kind);
}

// The checkpoint rotates a head's dimensions i and i + half; GGUF's llama rotates neighbours.
Order interleave_halves(std::uint64_t rows, std::uint64_t head_size) {
  Order order(rows);
  for (std::uint64_t row = 0; row < rows; ++row) {
    const std::uint64_t within = row % head_size;
    order[row] = row - within + within % 2 * (head_size / 2) + within / 2;
  }
  return order;
}

// The checkpoint keeps the value heads of one key head together; in GGUF, value head j belongs to
// key head j mod key_heads. The value heads, `each` apiece, are the last of `size` positions.
Order spread_value_heads(const layout::DeltaNet& net, std::uint64_t size, std::uint64_t each) {
  Order order(size);
  std::iota(order.begin(), order.end(), 0);
  const std::uint64_t start = size - net.value_heads * each;
  for (std::uint64_t head = 0; head < net.value_heads; ++head) {
    const std::uint64_t from =
        head % net.key_heads * (net.value_heads / net.key_heads) + head / net.key_heads;
    for (std::uint64_t i = 0; i < each; ++i)
      order[start + head * each + i] = start + from * each + i;
  }
  return order;
}

void add_changes(const layout::Shape& shape, const std::string& kind, Recipe& recipe) {
  const layout::DeltaNet& net = shape.delta_net;
  if (shape.architecture == "llama" && (kind == "attn_q.weight" || kind == "attn_k.weight")) {
    recipe.row_order = interleave_halves(recipe.rows, shape.head_size);
  } else if (kind == "attn_qkv.weight" || kind == "attn_gate.weight" ||
             kind == "ssm_conv1d.weight") {
    recipe.row_order = spread_value_heads(net, recipe.rows, net.head_size);
  } else if (kind == "ssm_alpha.weight" || kind == "ssm_beta.weight") {
    recipe.row_order = spread_value_heads(net, recipe.rows, 1);
  } else if (kind == "ssm_out.weight") {
    recipe.column_order = spread_value_heads(net, recipe.columns, net.head_size);
  } else if (kind == "ssm_a" || kind == "ssm_dt.bias") {
    recipe.column_order = spread_value_heads(net, recipe.columns, 1);
  }
  if (kind == "ssm_a") recipe.change = Recipe::Change::kNegatedExp;
  // These checkpoints store each norm's weight less one, except in the delta net.
  if (shape.architecture.starts_with("qwen35") && kind.ends_with("norm.weight") &&
      kind != "ssm_norm.weight") {
    recipe.change = Recipe::Change::kAddOne;
  }
}

// Vision towers, an MTP head that was left out, and tables that older versions saved.
bool is_ignored(std::string_view name) {
  return name.starts_with("model.visual.") || name.starts_with("visual.") ||
         name.starts_with("mtp.") || name.starts_with("model.mtp.") ||
         name.ends_with(".rotary_emb.inv_freq");
}

std::vector<std::uint64_t> without_ones(std::vector<std::uint64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

void Recipe::read(const Part& part, std::uint64_t first_row, std::span<float> values) const {
  if (row_order.empty()) part.tensor->read((part.first_row + first_row) * columns, values);
  std::vector<float> before;
  for (std::uint64_t i = 0; i < values.size() / columns; ++i) {
    const std::span<float> row = values.subspan(i * columns, columns);
    if (!row_order.empty())
      part.tensor->read((part.first_row + row_order[first_row + i]) * columns, row);
    if (column_order.empty()) continue;
    before.assign(row.begin(), row.end());
    for (std::uint64_t column = 0; column < columns; ++column)
      row[column] = before[column_order[column]];
  }
  if (change == Change::kNone) return;
  for (float& value : values) value = change == Change::kAddOne ? value + 1 : -std::exp(value);
}

RecipeBook::RecipeBook(const Checkpoint& checkpoint)
    : source_(checkpoint.name()),
      tensors_(index_tensors(checkpoint)),
      trunk_(tensors_.contains("model.language_model.embed_tokens.weight") ? "model.language_model."
                                                                           : "model."),
      mtp_(tensors_.contains("model.mtp.fc.weight") ? "model.mtp." : "mtp.") {}

std::uint32_t RecipeBook::count_mtp_layers() const {
  std::uint32_t count = 0;
  while (tensors_.contains(fmt::format("{}layers.{}.input_layernorm.weight", mtp_, count))) ++count;
  return count;
}

std::string RecipeBook::prefix_of(const layout::Shape& shape, const layout::Weight& weight) const {
  if (!weight.layer) return trunk_;
  if (*weight.layer < shape.layers) return fmt::format("{}layers.{}.", trunk_, *weight.layer);
  if (weight.kind.starts_with("nextn.")) return mtp_;
  return fmt::format("{}layers.{}.", mtp_, *weight.layer - shape.layers);
}

Recipe RecipeBook::find(const layout::Shape& shape, const layout::Weight& weight) {
  Recipe recipe{.rows = weight.shape.size() > 1 ? weight.shape[1] : 1, .columns = weight.shape[0]};
  const std::string prefix = prefix_of(shape, weight);
  if (weight.shape.size() == 3) {
    recipe.parts = take_experts(weight, prefix + "mlp.experts.");
  } else {
    const std::string name =
        weight.kind == "output.weight" ? "lm_head.weight" : prefix + checkpoint_name(weight.kind);
    recipe.parts = {{&take(name, {weight.shape.rbegin(), weight.shape.rend()}), 0}};
  }
  add_changes(shape, weight.kind, recipe);
  return recipe;
}

// Experts are stored one by one, or stacked, with each one's gate rows before its up rows.
std::vector<Recipe::Part> RecipeBook::take_experts(const layout::Weight& weight,
                                                   const std::string& prefix) {
  const std::uint64_t columns = weight.shape[0];
  const std::uint64_t rows = weight.shape[1];
  const std::uint64_t count = weight.shape[2];
  const bool is_down = weight.kind == "ffn_down_exps.weight";
  const std::string stacked = prefix + (is_down ? "down_proj" : "gate_up_proj");
  const std::uint64_t stride = is_down ? rows : 2 * rows;
  const std::uint64_t skip = weight.kind == "ffn_up_exps.weight" ? rows : 0;
  std::vector<Recipe::Part> parts;
  for (std::uint64_t expert = 0; expert < count; ++expert) {
    if (tensors_.contains(stacked)) {
      parts.push_back({&take(stacked, {count, stride, columns}), expert * stride + skip});
    } else {
      parts.push_back({&take(fmt::format("{}{}.{}", prefix, expert, checkpoint_name(weight.kind)),
                             {rows, columns}),
                       0});
    }
  }
  return parts;
}

const StoredTensor& RecipeBook::take(const std::string& name,
                                     const std::vector<std::uint64_t>& shape) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end())
    throw Error(fmt::format("{}: the tensor {} is missing", source_, name));
  const StoredTensor& tensor = found->second;
  if (!tensor.type) {
    throw Error(fmt::format("{}: {} is stored as {}; only F32, F16 and BF16 convert", source_, name,
                            gguf::printable(tensor.dtype)));
  }
  if (without_ones(tensor.shape) != without_ones(shape)) {
    throw Error(fmt::format("{}: {} has the shape [{}], but config.json implies [{}]", source_,
                            name, fmt::join(tensor.shape, ", "), fmt::join(shape, ", ")));
  }
  used_.insert(name);
  return tensor;
}

void RecipeBook::require_all_used() const {
  for (const auto& entry : tensors_) {
    if (used_.contains(entry.first) || is_ignored(entry.first)) continue;
    throw Error(fmt::format(
        "{}: the tensor {} has no place in this architecture, so the converted model would differ",
        source_, gguf::printable(entry.first)));
  }
}

}  // namespace diemux::convert
