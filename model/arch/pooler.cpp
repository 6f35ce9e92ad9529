#include "model/arch/pooler.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/quant/rows.h"
#include "model/arch/keys.h"
#include "model/arch/parts.h"

namespace diemux::arch {
namespace {

// Appends them to `values`.
void read_rows(const gguf::File& file, std::string_view name, std::size_t width, kernels::Run rows,
               std::vector<float>& values) {
  const gguf::Tensor& tensor = file.tensor(name);
  const std::uint64_t end = std::uint64_t{rows.first} + rows.count;
  if (!tensor.type || tensor.shape[0] != width ||
      tensor.bytes < end * kernels::row_bytes(*tensor.type, width)) {
    refuse(file, fmt::format("tensor {} has an unsupported type or shape", name));
  }
  const std::uint64_t row_bytes = kernels::row_bytes(*tensor.type, width);
  std::vector<std::byte> bytes(rows.count * row_bytes);
  file.read(tensor, rows.first * row_bytes, bytes);
  values.resize(values.size() + rows.count * width);
  kernels::dequantize_row(*tensor.type, bytes, std::span(values).last(rows.count * width));
}

std::uint64_t row_count(const gguf::Tensor& tensor) {
  return tensor.shape.size() > 1 ? tensor.shape[1] : 1;
}

}  // namespace

Pooler::Pooler(const gguf::File& file, const Facts& facts)
    : pooling_(facts.pooling), is_bidirectional_(facts.is_bidirectional), width_(facts.width) {
  if (pooling_ != Pooling::kRank) return;
  const gguf::Tensor* classifier = file.find("cls.output.weight");
  if (is_bidirectional_) {
    if (file.find("cls.weight") == nullptr) {
      refuse(file,
             "this reranker lacks its pooler (cls.weight), which llama.cpp's converter leaves out, "
             "and its scores would be wrong; use the safetensors instead");
    }
    hidden_ = read_dense(file, "cls", facts.width);
  } else if (classifier == nullptr) {
    scores_ = read_verdict_rows(file);
    return;
  }
  const std::uint32_t labels = is_bidirectional_ ? 1 : 2;
  if (const std::uint64_t found = row_count(file.tensor("cls.output.weight")); found != labels) {
    refuse(file, fmt::format("it has {} labels, where a reranker has {}", found, labels));
  }
  scores_ = read_dense(file, "cls.output", labels);
}

Pooler::Dense Pooler::read_dense(const gguf::File& file, const std::string& name,
                                 std::uint32_t rows) const {
  Dense dense;
  read_rows(file, name + ".weight", width_, {0, rows}, dense.weights);
  if (file.find(name + ".bias") != nullptr)
    read_rows(file, name + ".bias", rows, {0, 1}, dense.biases);
  return dense;
}

Pooler::Dense Pooler::read_verdict_rows(const gguf::File& file) const {
  const std::vector<std::string>& tokens = file.metadata().strings("tokenizer.ggml.tokens");
  Dense dense;
  for (const char* verdict : {"yes", "no"}) {
    const auto token = std::ranges::find(tokens, verdict);
    if (token == tokens.end())
      refuse(file, fmt::format("this reranker has no token '{}'", verdict));
    read_rows(file, file.find(kHead) != nullptr ? kHead : kEmbedding, width_,
              {static_cast<std::uint32_t>(token - tokens.begin()), 1}, dense.weights);
  }
  return dense;
}

std::vector<double> Pooler::Dense::operator()(std::span<const double> input) const {
  std::vector<double> output(weights.size() / input.size());
  for (std::size_t row = 0; row < output.size(); ++row) {
    output[row] = std::inner_product(input.begin(), input.end(), &weights[row * input.size()],
                                     biases.empty() ? 0.0 : biases[row]);
  }
  return output;
}

std::vector<double> Pooler::summary(std::span<const float> rows) const {
  if (pooling_ != Pooling::kMean) {
    const bool takes_first =
        pooling_ == Pooling::kRank ? is_bidirectional_ : pooling_ == Pooling::kFirst;
    rows = takes_first ? rows.first(width_) : rows.last(width_);
  }
  const std::size_t count = rows.size() / width_;
  std::vector<double> mean(width_);
  for (; !rows.empty(); rows = rows.subspan(width_)) {
    for (std::size_t i = 0; i < width_; ++i) mean[i] += rows[i];
  }
  for (double& value : mean) value /= static_cast<double>(count);
  return mean;
}

std::vector<float> Pooler::pool(std::span<const float> rows) const {
  std::vector<double> values = summary(rows);
  if (pooling_ != Pooling::kRank) return {values.begin(), values.end()};
  if (is_bidirectional_) {
    values = hidden_(values);
    for (double& value : values) value = std::tanh(value);
  }
  values = scores_(values);
  const double lead = values[0] - (values.size() > 1 ? values[1] : 0);
  return {static_cast<float>(1 / (1 + std::exp(-lead)))};
}

}  // namespace diemux::arch
