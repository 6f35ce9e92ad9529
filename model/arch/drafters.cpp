#include "model/arch/drafters.h"

#include <fmt/core.h>

#include <algorithm>

#include "model/arch/parts.h"
#include "model/gguf/io.h"

namespace diemux::arch {
namespace {

using kernels::TensorId;

constexpr std::string_view kTokensKey = "tokenizer.ggml.tokens";
constexpr std::int32_t kUnusedToken = 5;
// A fine-tune may have given a meaning to a few ids that were padding.
constexpr std::size_t kMostUnsharedTokens = 128;

// A file's tokens, without its padding.
class Tokens {
 public:
  explicit Tokens(const gguf::File& file)
      : texts_(file.metadata().strings(kTokensKey)),
        types_(file.metadata().get_or("tokenizer.ggml.token_type", std::vector<std::int32_t>())) {}

  std::size_t size() const { return texts_.size(); }
  const std::string* find(std::size_t id) const {
    const bool is_padding =
        id >= texts_.size() || (id < types_.size() && types_[id] == kUnusedToken);
    return is_padding ? nullptr : &texts_[id];
  }

 private:
  const std::vector<std::string>& texts_;
  std::vector<std::int32_t> types_;
};

}  // namespace

std::optional<std::uint32_t> mtp_block(const gguf::File& file) {
  const Keys keys(file);
  const std::uint32_t blocks = keys.size("block_count");
  const std::uint32_t first = blocks - std::min(keys.get_or("nextn_predict_layers", 0U), blocks);
  if (file.find(fmt::format("blk.{}.nextn.eh_proj.weight", first)) == nullptr) return std::nullopt;
  return first;
}

void add_mtp_head(Builder& builder, const Architecture& architecture,
                  std::shared_ptr<const gguf::File> head, const kernels::Predict& trunk,
                  std::uint32_t vocabulary) {
  const std::uint32_t width = builder.width();
  const std::uint32_t block = mtp_block(*head).value();
  // Asked for while the model's file is the builder's, so that a die keeps one copy.
  TensorId table = kernels::kNone;
  if (head->find(fmt::format("blk.{}.nextn.embed_tokens.weight", block)) == nullptr) {
    table = builder.matrix(kEmbedding, width, vocabulary);
  }
  const kernels::BufferId trunk_residual = builder.begin_drafter(std::move(head));
  builder.enter_layer(block);
  const auto norm = [&](std::string_view name) {
    return builder.vector(fmt::format("nextn.{}.weight", name), {width});
  };
  if (table == kernels::kNone)
    table = builder.matrix("nextn.embed_tokens.weight", width, vocabulary);
  const kernels::Join join{.embedding = builder.buffer(width),
                           .trunk = trunk_residual,
                           .output = builder.buffer(2 * width),
                           .embedding_norm = norm("enorm"),
                           .hidden_norm = norm("hnorm"),
                           .trunk_norm = trunk.norm,
                           .own_norm = builder.has("nextn.shared_head_norm.weight")
                                           ? norm("shared_head_norm")
                                           : trunk.norm,
                           .epsilon = builder.epsilon()};
  builder.emit("embed", kernels::Embed{table, join.embedding});
  builder.emit("join", join);
  const kernels::Projection input{builder.matrix("nextn.eh_proj.weight", 2 * width, width),
                                  kernels::kResidual};
  builder.emit("eh_proj",
               kernels::Project{.input = join.output, .count = 1, .projections = {input}});
  architecture.add_mtp_layer(builder);

  constexpr std::string_view kOwnHead = "nextn.shared_head_head.weight";
  builder.emit(
      "predict",
      kernels::Predict{.norm = join.own_norm,
                       .epsilon = builder.epsilon(),
                       .weight = builder.has(kOwnHead) ? builder.matrix(kOwnHead, width, vocabulary)
                                                       : trunk.weight});
}

void check_same_vocabulary(const gguf::File& model, const gguf::File& draft) {
  const auto refuse_for = [&](const std::string& difference) {
    refuse(draft, fmt::format("it cannot draft for {}, whose vocabulary is another: {}. Use a "
                              "smaller model of the same family",
                              model.path(), difference));
  };
  if (!model.metadata().has(kTokensKey) || !draft.metadata().has(kTokensKey)) {
    if (model.tensor(kEmbedding).shape.back() == draft.tensor(kEmbedding).shape.back()) return;
    return refuse_for("their sizes differ");
  }
  const Tokens wanted(model);
  const Tokens found(draft);
  std::size_t unshared = 0;
  for (std::size_t id = 0; id < std::max(wanted.size(), found.size()); ++id) {
    const std::string* a = wanted.find(id);
    const std::string* b = found.find(id);
    if (a != nullptr && b != nullptr && *a != *b) {
      refuse_for(fmt::format("token {} is '{}' there and '{}' here", id, gguf::printable(*a),
                             gguf::printable(*b)));
    }
    unshared += (a == nullptr) != (b == nullptr) ? 1 : 0;
  }
  if (unshared > kMostUnsharedTokens) {
    refuse_for(fmt::format("{} tokens are in only one of the two", unshared));
  }
}

}  // namespace diemux::arch
