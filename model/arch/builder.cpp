#include "model/arch/builder.h"

#include <fmt/core.h>

#include <functional>
#include <numeric>
#include <utility>

#include "kernels/die/die.h"
#include "kernels/quant/rows.h"

namespace diemux::arch {
namespace {

using kernels::TensorId;
using kernels::TensorUse;

// The longest F32 row of which a tile still fits in one upload.
constexpr std::uint64_t kMaxColumns = kernels::kMaxUploadBytes / kernels::kTileRows / sizeof(float);

Builder::Shape without_trailing_ones(Builder::Shape shape) {
  while (shape.size() > 1 && shape.back() == 1) shape.pop_back();
  return shape;
}

std::string describe(const Builder::Shape& shape) {
  std::string text;
  for (const std::uint64_t size : without_trailing_ones(shape)) {
    text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  }
  return fmt::format("[{}]", text);
}

std::string supported_types() {
  std::string names;
  for (const kernels::QuantInfo& info : kernels::kQuantTypes) {
    names += fmt::format("{}{}", names.empty() ? "" : ", ", info.name);
  }
  return names;
}

kernels::Tensor vector_of(std::uint64_t length) {
  return {.use = TensorUse::kVector, .columns = static_cast<std::uint32_t>(length)};
}

float epsilon_of(const Keys& keys) {
  constexpr std::string_view kRms = "attention.layer_norm_rms_epsilon";
  constexpr std::string_view kLayer = "attention.layer_norm_epsilon";
  return keys.positive(keys.has(kLayer) && !keys.has(kRms) ? kLayer : kRms);
}

}  // namespace

RowChoice in_each_period(std::uint32_t count, std::uint32_t period, kernels::Run run) {
  RowChoice choice{.rows_in_file = count * period};
  for (std::uint32_t i = 0; i < count; ++i)
    choice.runs.push_back({i * period + run.first, run.count});
  return choice;
}

Builder::Builder(std::shared_ptr<const gguf::File> file)
    : file_(std::move(file)), keys_(*file_), epsilon_(epsilon_of(keys())) {
  buffer(keys().size("embedding_length", kMaxColumns));
}

kernels::BufferId Builder::begin_drafter(std::shared_ptr<const gguf::File> file) {
  file_ = std::move(file);
  keys_.emplace(*file_);
  epsilon_ = epsilon_of(keys());
  layer_inputs_ = {};
  std::vector<std::uint32_t>& widths = stage_.program.buffer_widths;
  widths.push_back(
      std::exchange(widths[kernels::kResidual], keys().size("embedding_length", kMaxColumns)));
  taken_.assign(widths.size(), false);
  return stage_.program.drafter.residual = static_cast<kernels::BufferId>(widths.size() - 1);
}

Stage Builder::finish() && {
  if (kernels::Program& program = stage_.program; program.has_drafter()) {
    std::swap(program.buffer_widths[kernels::kResidual],
              program.buffer_widths[program.drafter.residual]);
  }
  return std::move(stage_);
}

void Builder::enter_layer(std::uint32_t layer) {
  layer_ = layer;
  prefix_ = fmt::format("blk.{}.", layer);
}

bool Builder::has(std::string_view name) const {
  return file_->find(prefix_ + std::string(name)) != nullptr;
}

const gguf::Tensor& Builder::find(const std::string& full_name, const Shape& shape) const {
  const gguf::Tensor& tensor = file_->tensor(full_name);
  if (!tensor.type) {
    refuse(*file_, fmt::format("tensor {} has the unsupported type {}; use a file made of {}",
                               full_name, tensor.type_name, supported_types()));
  }
  if (without_trailing_ones(tensor.shape) != without_trailing_ones(shape)) {
    refuse(*file_, fmt::format("tensor {} has the shape {}, but the file's keys call for {}",
                               full_name, describe(tensor.shape), describe(shape)));
  }
  return tensor;
}

TensorId Builder::add(const kernels::Tensor& tensor, Source source) {
  const auto [entry, is_new] = ids_.try_emplace({file_.get(), source.name}, stage_.sources.size());
  if (is_new) {
    stage_.program.tensors.push_back(tensor);
    source.file = file_;
    stage_.sources.push_back(std::move(source));
  }
  return entry->second;
}

TensorId Builder::vector(std::string_view name, const Shape& shape) {
  const gguf::Tensor& tensor = find(prefix_ + std::string(name), shape);
  return add(
      vector_of(std::accumulate(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies<>())),
      {.name = tensor.name, .tensor = &tensor});
}

TensorId Builder::optional_vector(std::string_view name, std::uint32_t length) {
  return has(name) ? vector(name, {length}) : kernels::kNone;
}

TensorId Builder::add_matrix(std::uint32_t columns, std::uint32_t rows, std::uint32_t experts,
                             Source source) {
  if (columns % 32 != 0 || columns > kMaxColumns) {
    refuse(*file_,
           fmt::format("tensor {} has {} columns; only multiples of 32 up to {} are supported",
                       source.name, columns, kMaxColumns));
  }
  const kernels::Tensor tensor{TensorUse::kMatrix, *source.tensor->type, columns, rows, experts};
  return add(tensor, std::move(source));
}

TensorId Builder::matrix(std::string_view name, std::uint32_t columns, std::uint32_t rows,
                         std::uint32_t experts) {
  const gguf::Tensor& tensor = find(prefix_ + std::string(name), {columns, rows, experts});
  return add_matrix(
      columns, rows, experts,
      {.name = tensor.name, .tensor = &tensor, .runs = {{0, rows}}, .rows_in_file = rows});
}

TensorId Builder::vocabulary_matrix(std::string_view name, std::uint32_t rows) {
  const std::string full_name = prefix_ + std::string(name);
  const Shape& shape = file_->tensor(full_name).shape;
  const auto rows_in_file = static_cast<std::uint32_t>(shape.size() > 1 ? shape[1] : 1);
  const gguf::Tensor& tensor = find(full_name, {width(), rows_in_file});
  return add_matrix(width(), rows, 1,
                    {.name = tensor.name,
                     .tensor = &tensor,
                     .runs = {{0, rows_in_file}},
                     .rows_in_file = rows_in_file});
}

TensorId Builder::some_rows(std::string_view name, std::uint32_t columns, const RowChoice& choice,
                            std::uint32_t experts) {
  const gguf::Tensor& tensor =
      find(prefix_ + std::string(name), {columns, choice.rows_in_file, experts});
  std::uint32_t rows = 0;
  for (const kernels::Run& run : choice.runs) rows += run.count;
  return add_matrix(columns, rows, experts,
                    {.name = fmt::format("{} (from row {})", tensor.name, choice.runs.at(0).first),
                     .tensor = &tensor,
                     .runs = choice.runs,
                     .rows_in_file = choice.rows_in_file});
}

TensorId Builder::some_columns(std::string_view name, std::uint32_t columns, kernels::Run choice,
                               std::uint32_t rows) {
  const gguf::Tensor& tensor = find(prefix_ + std::string(name), {columns, rows});
  const std::uint32_t block = kernels::quant_info(*tensor.type).block_weights;
  if (choice.first % block != 0 || choice.count % block != 0) {
    refuse(*file_, fmt::format("tensor {} cannot be cut between layers as {}; use another type",
                               tensor.name, tensor.type_name));
  }
  return add_matrix(choice.count, rows, 1,
                    {.name = tensor.name,
                     .tensor = &tensor,
                     .runs = {{0, rows}},
                     .rows_in_file = rows,
                     .first_column = choice.first});
}

void Builder::spare(std::string_view name) {
  stage_.spared.push_back(file_->find(prefix_ + std::string(name)));
}

TensorId Builder::computed(const std::string& name,
                           const std::function<std::vector<float>()>& compute) {
  if (const auto known = ids_.find({file_.get(), name}); known != ids_.end()) return known->second;
  Source source{.name = name, .values = compute()};
  const kernels::Tensor tensor = vector_of(source.values.size());
  return add(tensor, std::move(source));
}

std::vector<float> Builder::read_global(std::string_view name, std::uint32_t length) const {
  if (file_->find(name) == nullptr) return {};
  const gguf::Tensor& tensor = find(std::string(name), {length});
  std::vector<float> values(length);
  kernels::dequantize_row(*tensor.type, file_->read_all(tensor), values);
  return values;
}

kernels::BufferId Builder::buffer(std::uint32_t buffer_width) {
  std::vector<std::uint32_t>& widths = stage_.program.buffer_widths;
  const auto is_kept = [this](std::size_t id) {
    return id == kernels::kResidual || std::cmp_equal(id, stage_.program.drafter.residual) ||
           std::cmp_equal(id, layer_inputs_.buffer);
  };
  std::size_t id = 0;
  while (id < widths.size() && (is_kept(id) || taken_[id] || widths[id] != buffer_width)) {
    ++id;
  }
  if (id == widths.size()) {
    widths.push_back(buffer_width);
    taken_.push_back(true);
  }
  taken_[id] = true;
  return static_cast<kernels::BufferId>(id);
}

void Builder::emit(std::string label, const kernels::Operation& operation) {
  if (stage_.program.drafter.residual != kernels::kNone) {
    stage_.program.drafter.operations.push_back(operation);
    return;
  }
  stage_.labels.push_back(std::move(label));
  stage_.program.operations.push_back(operation);
}

}  // namespace diemux::arch
