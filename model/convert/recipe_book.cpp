#include "model/convert/recipe_book.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/convert/names.h"
#include "model/convert/orders.h"
#include "model/gguf/io.h"

namespace diemux::convert {
namespace {

using layout::Shape;
using layout::Weight;

void reorder_value_heads(const layout::DeltaNet& net, const std::string& kind, Recipe& recipe) {
  if (kind == "attn_qkv.weight" || kind == "attn_gate.weight" || kind == "ssm_conv1d.weight") {
    recipe.row_order = spread_value_heads(net, recipe.rows, net.head_size);
  } else if (kind == "ssm_alpha.weight" || kind == "ssm_beta.weight") {
    recipe.row_order = spread_value_heads(net, recipe.rows, 1);
  } else if (kind == "ssm_out.weight") {
    recipe.column_order = spread_value_heads(net, recipe.columns, net.head_size);
  } else if (kind == "ssm_a" || kind == "ssm_dt.bias") {
    recipe.column_order = spread_value_heads(net, recipe.columns, 1);
  }
}

void add_changes(const Shape& shape, const std::string& kind, Recipe& recipe) {
  const bool turns_neighbours = shape.architecture == "llama" || shape.architecture == "mistral3";
  if (turns_neighbours && (kind == "attn_q.weight" || kind == "attn_k.weight"))
    recipe.row_order = interleave_halves(recipe.rows, shape.head_size);
  if (shape.architecture.starts_with("qwen35")) reorder_value_heads(shape.delta_net, kind, recipe);
  if (kind == "ssm_a") recipe.change = Recipe::Change::kNegatedExp;
  // These checkpoints store each norm's weight less one, except in the delta net.
  if ((shape.has_delta_net() || shape.architecture == "gemma3") && kind.ends_with("norm.weight") &&
      kind != "ssm_norm.weight") {
    recipe.change = Recipe::Change::kAddOne;
  }
}

std::vector<std::uint64_t> without_ones(std::vector<std::uint64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

RecipeBook::RecipeBook(const Checkpoint& checkpoint, std::vector<std::uint64_t> verdict_tokens)
    : source_(checkpoint.name()),
      tensors_(index_tensors(checkpoint)),
      verdict_tokens_(std::move(verdict_tokens)),
      trunk_(choose_prefix({"model.", "model.language_model.", "language_model.model.", ""},
                           "embed_tokens.weight")),
      mtp_(choose_prefix({"mtp.", "model.mtp."}, "fc.weight")),
      head_(choose_prefix({"", "language_model."}, "lm_head.weight") + "lm_head.weight") {}

std::string RecipeBook::choose_prefix(std::initializer_list<const char*> prefixes,
                                      const char* rest) const {
  for (const std::string prefix : prefixes) {
    if (tensors_.contains(prefix + rest)) return prefix;
  }
  return *prefixes.begin();
}

std::uint32_t RecipeBook::count_mtp_layers() const {
  std::uint32_t count = 0;
  while (tensors_.contains(fmt::format("{}layers.{}.input_layernorm.weight", mtp_, count))) ++count;
  return count;
}

std::string RecipeBook::prefix_of(const Shape& shape, const Weight& weight) const {
  if (shape.is_encoder()) {
    if (weight.kind.starts_with("cls.output.")) return "";
    std::string trunk = choose_prefix({"", "bert."}, "embeddings.word_embeddings.weight");
    if (!weight.layer) return trunk;
    return fmt::format("{}encoder.{}.{}.", trunk, shape.architecture == "bert" ? "layer" : "layers",
                       *weight.layer);
  }
  if (!weight.layer) return trunk_;
  if (*weight.layer < shape.layers) return fmt::format("{}layers.{}.", trunk_, *weight.layer);
  if (weight.kind.starts_with("nextn.")) return mtp_;
  return fmt::format("{}layers.{}.", mtp_, *weight.layer - shape.layers);
}

Recipe RecipeBook::find(const Shape& shape, const Weight& weight) {
  Recipe recipe{.rows = weight.shape.size() > 1 ? weight.shape[1] : 1,
                .columns = weight.shape[0],
                .stored_columns = weight.shape[0]};
  if (weight.kind.find("_exps.") != std::string::npos && !shape.is_gemma()) {
    if (shape.architecture == "gpt-oss") {
      take_gpt_oss_experts(shape, weight, recipe);
    } else {
      take_experts(shape, weight, recipe);
    }
  } else if (weight.kind == "attn_k_b.weight" || weight.kind == "attn_v_b.weight") {
    take_latent_heads(shape, weight, recipe);
  } else {
    take_whole(shape, weight, recipe);
  }
  add_changes(shape, weight.kind, recipe);
  return recipe;
}

// Or some rows of it.
void RecipeBook::take_whole(const Shape& shape, const Weight& weight, Recipe& recipe) {
  if (weight.kind == "output.weight" ||
      (weight.kind == "cls.output.weight" && !shape.is_encoder())) {
    const std::string name = shape.tied_head ? trunk_ + "embed_tokens.weight" : head_;
    recipe.parts = {{&take(name, {shape.vocabulary, shape.width})}};
    recipe.row_order = verdict_tokens_;
    return;
  }
  const std::string name = prefix_of(shape, weight) + checkpoint_name(shape, weight.kind);
  if (name.ends_with("in_proj_qkvz.weight")) {
    const layout::DeltaNet& net = shape.delta_net;
    const std::uint64_t heads = std::uint64_t{2} * (net.key_heads + net.value_heads);
    recipe.parts = {{&take(name, {heads * net.head_size, shape.width})}};
    recipe.row_order = weight.kind == "attn_qkv.weight" ? gather_qkv(net) : gather_z(net);
    return;
  }
  recipe.parts = {{&take(name, {weight.shape.rbegin(), weight.shape.rend()})}};
  if (weight.shape.size() == 3) recipe.rows *= weight.shape[2];
}

// Experts are stored one by one, or stacked, with each one's gate rows before its up rows.
void RecipeBook::take_experts(const Shape& shape, const Weight& weight, Recipe& recipe) {
  const std::string prefix = prefix_of(shape, weight) + "mlp.experts.";
  const std::uint64_t count = shape.experts.count;
  const bool is_down = weight.kind == "ffn_down_exps.weight";
  const std::string stacked = prefix + (is_down ? "down_proj" : "gate_up_proj");
  const std::uint64_t stride = is_down ? recipe.rows : 2 * recipe.rows;
  const std::uint64_t skip = weight.kind == "ffn_up_exps.weight" ? recipe.rows : 0;
  for (std::uint64_t expert = 0; expert < count; ++expert) {
    if (tensors_.contains(stacked)) {
      recipe.parts.push_back(
          {&take(stacked, {count, stride, recipe.columns}), expert * stride + skip});
    } else {
      const std::string name =
          fmt::format("{}{}.{}", prefix, expert, checkpoint_name(shape, weight.kind));
      recipe.parts.push_back({&take(name, {recipe.rows, recipe.columns})});
    }
  }
}

// They are stacked, and gate and up alternate. MXFP4 ones are [out, in], and others [in, out].
void RecipeBook::take_gpt_oss_experts(const Shape& shape, const Weight& weight, Recipe& recipe) {
  const bool is_down = weight.kind.starts_with("ffn_down");
  const bool is_bias = weight.kind.ends_with(".bias");
  const std::string name =
      prefix_of(shape, weight) + "mlp.experts." + (is_down ? "down_proj" : "gate_up_proj");
  const std::uint64_t count = shape.experts.count;
  const std::uint64_t outputs = is_down ? shape.width : std::uint64_t{2} * shape.experts.width;
  const StoredTensor* stack = nullptr;
  if (is_bias) {
    recipe.parts = {{&take(name + "_bias", {count, outputs})}};
    recipe.stored_columns = outputs;
  } else if (tensors_.contains(name + "_blocks")) {
    if (recipe.columns % 32 != 0)
      throw Error(fmt::format("{}: the rows of {} are not whole MXFP4 blocks", source_, name));
    stack = &take(name + "_blocks", {count, outputs, recipe.columns / 32, 16}, true);
    recipe.exponents = &take(name + "_scales", {count, outputs, recipe.columns / 32}, true);
  } else {
    stack = &take(name, {count, recipe.columns, outputs});
    recipe.transposes = true;
    recipe.stored_columns = outputs;
  }
  for (std::uint64_t expert = 0; stack != nullptr && expert < count; ++expert)
    recipe.parts.push_back({stack, expert * (recipe.transposes ? recipe.columns : outputs)});
  if (is_down) return;
  (is_bias ? recipe.column_order : recipe.row_order) =
      every_other(shape.experts.width, weight.kind.starts_with("ffn_up") ? 1 : 0);
}

// One matrix makes each head's key and then its value from the latent. GGUF turns the key's part
// around, to apply it to the query instead.
void RecipeBook::take_latent_heads(const Shape& shape, const Weight& weight, Recipe& recipe) {
  const std::uint64_t key_rows = shape.head_size - shape.rope_size;
  const std::uint64_t stride = key_rows + shape.latent.value_size;
  const StoredTensor& both = take(prefix_of(shape, weight) + checkpoint_name(shape, weight.kind),
                                  {shape.heads * stride, shape.latent.rank});
  recipe.transposes = weight.kind == "attn_k_b.weight";
  recipe.stored_columns = shape.latent.rank;
  for (std::uint64_t head = 0; head < shape.heads; ++head)
    recipe.parts.push_back({&both, head * stride + (recipe.transposes ? 0 : key_rows)});
}

const StoredTensor& RecipeBook::take(const std::string& name, const Extents& shape,
                                     bool is_packed) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end())
    throw Error(fmt::format("{}: the tensor {} is missing", source_, name));
  const StoredTensor& tensor = found->second;
  if (is_packed ? !tensor.is_bytes() : !tensor.type) {
    throw Error(fmt::format("{}: {} is stored as {}; only {}", source_, name,
                            gguf::printable(tensor.dtype),
                            is_packed ? "U8 holds MXFP4" : "F32, F16 and BF16 convert"));
  }
  if (without_ones(tensor.shape) != without_ones(shape)) {
    throw Error(fmt::format("{}: {} has the shape [{}], but config.json implies [{}]", source_,
                            name, fmt::join(tensor.shape, ", "), fmt::join(shape, ", ")));
  }
  used_.insert(name);
  return tensor;
}

std::vector<std::string> RecipeBook::ignored_prefixes(const Shape& shape) const {
  std::vector<std::string> prefixes;
  // What sees or hears, and Qwen's MTP head if it was left out.
  for (const std::string part :
       {"visual.", "vision_tower.", "vision_embedder.", "embed_vision.", "multi_modal_projector.",
        "audio_tower.", "embed_audio.", "mtp."}) {
    prefixes.insert(prefixes.end(), {part, "model." + part});
  }
  // GLM's MTP head looks like one more layer.
  const std::string after_last = fmt::format("{}layers.{}.", trunk_, shape.layers);
  if (tensors_.contains(after_last + "eh_proj.weight")) prefixes.push_back(after_last);
  for (std::uint32_t layer = 0; layer < shape.layers; ++layer) {
    if (!shape.shares_kv(layer)) continue;
    for (const char* unread : {"k_", "v_"})
      prefixes.push_back(fmt::format("{}layers.{}.self_attn.{}", trunk_, layer, unread));
  }
  // The heads that only training used.
  if (shape.pooling != layout::Pooling::kNone)
    prefixes.insert(prefixes.end(), {head_, "pooler.", "bert.pooler.", "cls."});
  return prefixes;
}

void RecipeBook::require_all_used(const Shape& shape) const {
  const std::vector<std::string> ignored = ignored_prefixes(shape);
  for (const auto& entry : tensors_) {
    const std::string& name = entry.first;
    // Older versions saved these tables.
    if (name.ends_with(".rotary_emb.inv_freq") || name.ends_with("embeddings.position_ids"))
      continue;
    const auto begins_name = [&](const std::string& prefix) { return name.starts_with(prefix); };
    if (used_.contains(name) || std::ranges::any_of(ignored, begins_name)) continue;
    throw Error(fmt::format(
        "{}: the tensor {} has no place in this architecture, so the converted model would differ",
        source_, gguf::printable(name)));
  }
}

}  // namespace diemux::convert
