// BERT and nomic-bert. Every token sees the whole text, and the norms follow the parts.

#include "model/arch/architectures.h"
#include "model/arch/parts.h"

namespace diemux::arch {
namespace {

using kernels::kResidual;

void add_layer_norm(Builder& builder, const std::string& name) {
  kernels::Rescale op = normed(builder, kResidual, name, kResidual);
  op.norm = kernels::NormKind::kLayer;
  op.bias = builder.vector(name + ".bias", {builder.width()});
  builder.emit("norm", op);
}

void add_first_part(Builder& builder, std::optional<RopeStyle> rope) {
  add_attention(builder, {.rope = rope, .sees_whole_text = true, .norm = {}});
  add_layer_norm(builder, "attn_output_norm");
}

}  // namespace

void begin_bert_stage(Builder& builder, LayerRange /*layers*/, bool embeds) {
  if (!embeds) return;
  const Keys& keys = builder.keys();
  const gguf::Metadata& metadata = builder.file().metadata();
  constexpr std::uint32_t kMostTypes = 16;
  const std::vector<std::uint64_t>& shape = builder.file().tensor("token_types.weight").shape;
  const std::uint64_t types = std::min<std::uint64_t>(shape.size() > 1 ? shape[1] : 1, kMostTypes);
  kernels::AddPlace place{.types = builder.vector("token_types.weight", {builder.width(), types})};
  if (keys.architecture() == "bert") {
    place.positions =
        builder.vector("position_embd.weight", {builder.width(), keys.size("context_length")});
  }
  // A reranker reads a query and then a document. The format spells the key so.
  if (types > 1 && pooling_of(builder.file()) == Pooling::kRank) {
    place.separator = metadata.get<std::uint32_t>("tokenizer.ggml.seperator_token_id");
  }
  builder.emit("embed", place);
  add_layer_norm(builder, "token_embd_norm");
}

void add_bert_layer(Builder& builder) {
  add_first_part(builder, std::nullopt);
  builder.release_buffers();
  const kernels::BufferId hidden = builder.buffer(builder.keys().size("feed_forward_length"));
  project(builder, "ffn_up", kResidual, kernels::kNone, {{"ffn_up", hidden}});
  builder.emit("activation", kernels::Activate{kernels::Activation::kErfGelu, hidden});
  end_part(builder, "ffn_down", hidden);
  add_layer_norm(builder, "layer_output_norm");
}

void add_nomic_bert_layer(Builder& builder) {
  add_first_part(builder, RopeStyle{});
  add_feed_forward(builder, {});
  add_layer_norm(builder, "layer_output_norm");
}

}  // namespace diemux::arch
