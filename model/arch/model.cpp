#include "model/arch/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>
#include <stdexcept>

#include "model/arch/architectures.h"
#include "model/arch/drafters.h"
#include "model/arch/parts.h"
#include "model/gguf/io.h"

namespace diemux::arch {
namespace {

constexpr std::uint32_t kMaxLayers = 1024;
constexpr std::uint32_t kMaxVocabulary = 1 << 22;
constexpr std::string_view kHead = "output.weight";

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
  for (const gguf::Tensor& tensor : file.tensors()) {
    if (used.contains(&tensor)) {
      std::uint64_t parameters = 1;
      for (const std::uint64_t size : tensor.shape) parameters *= size;
      facts.parameters += parameters;
      facts.weight_bytes += tensor.bytes;
    } else if (std::none_of(skipped.begin(), skipped.end(), [&](const std::string& prefix) {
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
    if (std::holds_alternative<kernels::Attention>(operation)) ++facts.attention_layers;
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
    if (const auto* attention = std::get_if<kernels::Attention>(&operation)) {
      facts.flops_per_earlier_token += 4ULL * attention->heads * attention->head_size;
      facts.kv_values_per_token += 2ULL * attention->kv_heads * attention->head_size;
    }
  }
  count_pools(program.operations, facts);
}

// From the embedding, if it `embeds`, to the head, if it `predicts`.
void add_layers(Builder& builder, LayerRange layers, bool embeds, bool predicts,
                const std::function<kernels::TensorId(std::string_view)>& by_token) {
  const Architecture& architecture =
      find_architecture(builder.file(), builder.keys().architecture());
  if (embeds) builder.emit("embed", kernels::Embed{by_token(kEmbedding)});
  for (std::uint32_t layer = layers.first; layer < layers.first + layers.count; ++layer) {
    builder.enter_layer(layer);
    architecture.add_layer(builder);
  }
  builder.leave_layer();
  if (!predicts) return;
  builder.emit("predict",
               kernels::Predict{.norm = builder.vector("output_norm.weight", {builder.width()}),
                                .epsilon = builder.epsilon(),
                                .weight = by_token(builder.has(kHead) ? kHead : kEmbedding)});
}

void check_heads_for_q8_0(const gguf::File& file,
                          const std::vector<kernels::Operation>& operations) {
  for (const kernels::Operation& operation : operations) {
    const auto* attention = std::get_if<kernels::Attention>(&operation);
    if (attention != nullptr && attention->head_size % 32 != 0) {
      refuse(file,
             fmt::format("a Q8_0 KV cache needs a head size that is a multiple of 32, not {}; "
                         "use --kv f16",
                         attention->head_size));
    }
  }
}

}  // namespace

Model::Model(std::shared_ptr<const gguf::File> file) : file_(std::move(file)) {
  const Keys keys(*file_);
  facts_.architecture = find_architecture(*file_, keys.architecture()).name;
  keys.refuse_unsupported_settings();
  facts_.name = gguf::printable(file_->metadata().get_or<std::string>("general.name", ""));
  facts_.width = keys.size("embedding_length");
  facts_.vocabulary = vocabulary_size(*file_);
  facts_.trained_context = keys.size("context_length", UINT32_MAX);
  facts_.sliding_window = keys.get_or("attention.sliding_window", 0U);

  const std::uint32_t blocks = keys.size("block_count", kMaxLayers);
  const std::uint32_t draft_blocks = keys.get_or("nextn_predict_layers", 0U);
  keys.require(draft_blocks < blocks, "nextn_predict_layers", draft_blocks,
               "it must be less than block_count");
  facts_.layers = blocks - draft_blocks;

  const Stage whole = build({0, facts_.layers}, true, true);
  count_tensors(*file_, whole, skipped_prefixes(*file_, facts_.layers, blocks), facts_);
  count_operations(whole.program, facts_);
}

Model Model::with_drafter(std::shared_ptr<const gguf::File> file) const {
  Model model = without_drafter();
  const bool is_head = file->fingerprint() == file_->fingerprint()
                           ? mtp_block(*file).has_value()
                           : mtp_block(*file) && file->find("blk.0.attn_norm.weight") == nullptr;
  if (is_head) {
    const Keys keys(*file);
    if (find_architecture(*file_, facts_.architecture).add_mtp_layer == nullptr ||
        keys.architecture() != facts_.architecture ||
        keys.size("embedding_length") != facts_.width) {
      refuse(*file, fmt::format("this MTP head is not one that {} can use", file_->path()));
    }
    keys.refuse_unsupported_settings();
  } else {
    model.drafter_layers_ = Model(file).facts().layers;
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
