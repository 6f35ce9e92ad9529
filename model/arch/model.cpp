#include "model/arch/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>
#include <stdexcept>

#include "model/arch/architectures.h"
#include "model/arch/drafters.h"
#include "model/arch/parts.h"
#include "model/arch/pooler.h"
#include "model/gguf/io.h"

namespace diemux::arch {
namespace {

constexpr std::uint32_t kMaxLayers = 1024;
constexpr std::uint32_t kMaxVocabulary = 1 << 22;

const Architecture& find_architecture(const gguf::File& file, std::string_view name) {
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture.name);
  }
  refuse(file, fmt::format("the architecture '{}' is not supported; these are: {}",
                           gguf::printable(name), known));
}

std::uint32_t vocabulary_size(const gguf::File& file) {
  const std::vector<std::uint64_t>& shape = file.tensor(kEmbedding).shape;
  if (shape.size() < 2 || shape[1] == 0 || shape[1] > kMaxVocabulary) {
    refuse(file, fmt::format("tensor {} must have from 1 to {} rows", kEmbedding, kMaxVocabulary));
  }
  return shape[1];
}

// Vision and audio encoders, and the blocks for multi-token prediction, have no part in the logits.
std::vector<std::string> skipped_prefixes(const gguf::File& file, std::uint32_t layers,
                                          std::uint32_t blocks) {
  std::vector<std::string> prefixes{"v.", "a.", "mm.", "mtp.", "nextn."};
  for (std::uint32_t block = layers;; ++block) {
    std::string prefix = fmt::format("blk.{}.", block);
    if (block >= blocks && file.find(prefix + "nextn.eh_proj.weight") == nullptr) return prefixes;
    prefixes.push_back(std::move(prefix));
  }
}

void count_tensors(const gguf::File& file, const Stage& whole,
                   const std::vector<std::string>& skipped, Facts& facts) {
  std::set<const gguf::Tensor*> used{file.find(kRopeFactors)};
  for (const Source& source : whole.sources) used.insert(source.tensor);
  const std::set spared(whole.spared.begin(), whole.spared.end());
  for (const gguf::Tensor& tensor : file.tensors()) {
    if (used.contains(&tensor)) {
      std::uint64_t parameters = 1;
      for (const std::uint64_t size : tensor.shape) parameters *= size;
      facts.parameters += parameters;
      facts.weight_bytes += tensor.bytes;
    } else if (!spared.contains(&tensor) &&
               std::none_of(skipped.begin(), skipped.end(), [&](const std::string& prefix) {
                 return tensor.name.starts_with(prefix);
               })) {
      refuse(file,
             fmt::format("tensor {} is no part of a supported {} model, and leaving it out would "
                         "change the result",
                         gguf::printable(tensor.name), facts.architecture));
    }
  }
}

void count_pools(const std::vector<kernels::Operation>& operations, Facts& facts) {
  for (const kernels::Operation& operation : operations) {
    if (const auto* attention = std::get_if<kernels::Attention>(&operation)) {
      facts.attention_layers += attention->window == 0 ? 1 : 0;
      facts.has_windows = facts.has_windows || attention->window > 0;
    }
    if (const auto* net = std::get_if<kernels::DeltaNet>(&operation)) {
      const std::uint32_t rows = kernels::most_journal_rows(*net);
      facts.most_journal_rows = facts.recurrent ? std::min(facts.most_journal_rows, rows) : rows;
      facts.recurrent = true;
    }
  }
}

void count_operations(const kernels::Program& program, Facts& facts) {
  for (const kernels::Operation& operation : program.operations) {
    const Cost cost = cost_of(program, operation);
    facts.per_token.weight_bytes += cost.weight_bytes;
    facts.per_token.flops += cost.flops;
    const auto* attention = std::get_if<kernels::Attention>(&operation);
    if (attention == nullptr || attention->window > 0) continue;
    facts.flops_per_earlier_token +=
        2ULL * attention->heads * (attention->key_size() + attention->head_size);
    if (attention->stores()) facts.kv_values_per_token += attention->kept_values();
  }
  count_pools(program.operations, facts);
}

Pooling pooling_of(const gguf::File& file, const Architecture& architecture) {
  return architecture.follows(kPoolingKey) ? arch::pooling_of(file) : Pooling::kNone;
}

// The rest is the host's work: see pooler.h.
void end_with_rows(Builder& builder, const Architecture& architecture) {
  for (const char* name : {"cls.weight", "cls.bias", "cls.output.weight", "cls.output.bias"}) {
    builder.spare(name);
  }
  builder.spare(kHead);
  if (architecture.follows(kCausalKey)) return;
  builder.emit("norm", normed(builder, kernels::kResidual, "output_norm", kernels::kResidual));
}

// From the embedding, if it `embeds`, to the head, if it `predicts`.
void add_layers(Builder& builder, LayerRange layers, bool embeds, bool predicts,
                const std::function<kernels::TensorId(std::string_view)>& by_token) {
  const Architecture& architecture =
      find_architecture(builder.file(), builder.keys().architecture());
  if (embeds) builder.emit("embed", kernels::Embed{by_token(kEmbedding)});
  if (architecture.begin_stage != nullptr) architecture.begin_stage(builder, layers, embeds);
  for (std::uint32_t layer = layers.first; layer < layers.first + layers.count; ++layer) {
    builder.enter_layer(layer);
    architecture.add_layer(builder);
  }
  builder.leave_layer();
  if (!predicts) return;
  if (pooling_of(builder.file(), architecture) != Pooling::kNone) {
    return end_with_rows(builder, architecture);
  }
  const Keys& keys = builder.keys();
  builder.emit("predict", kernels::Predict{
                              .norm = builder.vector("output_norm.weight", {builder.width()}),
                              .epsilon = builder.epsilon(),
                              .weight = by_token(builder.has(kHead) ? kHead : kEmbedding),
                              .cap = keys.get_or(kCapKey, 0.0F) == 0 ? 0 : keys.positive(kCapKey)});
}

void check_heads_for_q8_0(const gguf::File& file,
                          const std::vector<kernels::Operation>& operations) {
  for (const kernels::Operation& operation : operations) {
    const auto* attention = std::get_if<kernels::Attention>(&operation);
    if (attention != nullptr && attention->key_size() % 32 != 0) {
      refuse(file,
             fmt::format("a Q8_0 KV cache needs a head size that is a multiple of 32, not {}; "
                         "use --kv f16",
                         attention->key_size()));
    }
  }
}

}  // namespace

Pooling pooling_of(const gguf::File& file) {
  const Keys keys(file);
  const std::uint32_t kind = keys.get_or(kPoolingKey, 0U);
  keys.require(kind <= static_cast<std::uint32_t>(Pooling::kRank), kPoolingKey, kind,
               "only 1 to 4 are known");
  if (kind != 0 || keys.architecture() == "qwen3") return static_cast<Pooling>(kind);
  // An encoder has nothing else to give, and sentence-transformers too takes the mean by default.
  const bool scores =
      file.find("cls.weight") != nullptr || file.find("cls.output.weight") != nullptr;
  return scores ? Pooling::kRank : Pooling::kMean;
}

Model::Model(std::shared_ptr<const gguf::File> file) : file_(std::move(file)) {
  const Keys keys(*file_);
  const Architecture& architecture = find_architecture(*file_, keys.architecture());
  facts_.architecture = architecture.name;
  keys.refuse_unsupported_settings(architecture.settings);
  facts_.pooling = pooling_of(*file_, architecture);
  facts_.is_bidirectional = architecture.follows(kCausalKey);
  facts_.name = gguf::printable(file_->metadata().get_or<std::string>("general.name", ""));
  facts_.width = keys.size("embedding_length");
  facts_.vocabulary = vocabulary_size(*file_);
  facts_.trained_context = keys.size("context_length", UINT32_MAX);
  facts_.sliding_window = architecture.follows(kWindowKey) ? 0 : keys.get_or(kWindowKey, 0U);

  const std::uint32_t blocks = keys.size("block_count", kMaxLayers);
  const std::uint32_t draft_blocks = keys.get_or("nextn_predict_layers", 0U);
  keys.require(draft_blocks < blocks, "nextn_predict_layers", draft_blocks,
               "it must be less than block_count");
  facts_.layers = blocks - draft_blocks;

  const Stage whole = build({0, facts_.layers}, true, true);
  count_tensors(*file_, whole, skipped_prefixes(*file_, facts_.layers, blocks), facts_);
  count_operations(whole.program, facts_);
  facts_.most_stages = std::min(whole.first_lender, facts_.layers - 1) + 1;
  if (!facts_.generates()) pooler_ = std::make_shared<const Pooler>(*file_, facts_);
}

void Model::require_generation() const {
  if (facts_.generates()) return;
  refuse(*file_, "this model embeds or reranks text and generates none, so it can only be served");
}

Model Model::with_drafter(std::shared_ptr<const gguf::File> file) const {
  if (!facts_.generates()) refuse(*file_, "it generates no text, and so needs no draft");
  Model model = without_drafter();
  const bool is_head = file->fingerprint() == file_->fingerprint()
                           ? mtp_block(*file).has_value()
                           : mtp_block(*file) && file->find("blk.0.attn_norm.weight") == nullptr;
  if (is_head) {
    const Keys keys(*file);
    const Architecture& architecture = find_architecture(*file_, facts_.architecture);
    if (architecture.add_mtp_layer == nullptr || keys.architecture() != facts_.architecture ||
        keys.size("embedding_length") != facts_.width) {
      refuse(*file, fmt::format("this MTP head is not one that {} can use", file_->path()));
    }
    keys.refuse_unsupported_settings(architecture.settings);
  } else {
    const Facts draft = Model(file).facts();
    if (!draft.generates()) refuse(*file, "it generates no text, and so cannot draft");
    model.drafter_layers_ = draft.layers;
    check_same_vocabulary(*file_, *file);
  }
  model.drafter_kind_ = is_head ? DrafterKind::kMtp : DrafterKind::kModel;
  model.drafter_file_ = std::move(file);
  count_pools(model.build({}, false, true).program.drafter.operations, model.facts_);
  return model;
}

Model Model::without_drafter() const {
  return drafter_file_ ? Model(file_) : *this;
}

std::shared_ptr<const gguf::File> Model::own_head() const {
  return mtp_block(*file_) ? file_ : nullptr;
}

std::uint64_t Model::fingerprint() const {
  return file_->fingerprint() + (drafter_file_ ? 31 * drafter_file_->fingerprint() : 0);
}

Stage Model::build(LayerRange layers, bool embeds, bool predicts) const {
  Builder builder(file_);
  add_layers(builder, layers, embeds, predicts, [&](std::string_view name) {
    return builder.matrix(name, facts_.width, facts_.vocabulary);
  });
  if (predicts && drafter_kind_ == DrafterKind::kMtp) {
    add_mtp_head(builder, find_architecture(*file_, facts_.architecture), drafter_file_,
                 std::get<kernels::Predict>(builder.last_operation()), facts_.vocabulary);
  } else if (predicts && drafter_kind_ == DrafterKind::kModel) {
    builder.begin_drafter(drafter_file_);
    add_layers(builder, {0, drafter_layers_}, true, true, [&](std::string_view name) {
      return builder.vocabulary_matrix(name, facts_.vocabulary);
    });
  }
  return std::move(builder).finish();
}

Stage Model::stage(LayerRange layers, std::uint32_t index, std::uint32_t stage_count,
                   const kernels::Capacity& capacity) const {
  if (std::uint64_t{layers.first} + layers.count > facts_.layers) {
    throw std::invalid_argument("a stage has layers that the model lacks");
  }
  if (facts_.sliding_window != 0 && capacity.context > facts_.sliding_window) {
    refuse(*file_, fmt::format("a sliding window is not supported, and this model's window of {0} "
                               "tokens would take effect in a context of {1}; use --ctx {0}",
                               facts_.sliding_window, capacity.context));
  }
  if (facts_.is_bidirectional && capacity.context > facts_.trained_context) {
    refuse(*file_, fmt::format("this model reads at most {0} tokens; use --ctx {0}",
                               facts_.trained_context));
  }
  Stage stage = build(layers, index == 0, index + 1 == stage_count);
  stage.program.stage = index;
  stage.program.stage_count = stage_count;
  stage.program.capacity = capacity;
  if (capacity.kv_type == kernels::KvType::kQ8_0) {
    check_heads_for_q8_0(*file_, stage.program.operations);
    if (drafter_file_) check_heads_for_q8_0(*drafter_file_, stage.program.drafter.operations);
  }
  return stage;
}

}  // namespace diemux::arch
