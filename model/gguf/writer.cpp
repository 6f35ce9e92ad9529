#include "model/gguf/writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "model/gguf/format.h"

namespace diemux::gguf {
namespace {

template <typename T>
void put_number(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

void put_string(std::string& out, std::string_view text) {
  put_number<std::uint64_t>(out, text.size());
  out += text;
}

void put_value(std::string& out, const Value& value) {
  if (value.is_array) put_number(out, ValueType::kArray);
  put_number(out, value.type);
  if (value.is_array) put_number<std::uint64_t>(out, value.size());
  out += value.numbers;
  for (const std::string& text : value.strings) put_string(out, text);
}

std::string encode_header(const Metadata& metadata, const std::vector<TensorSpec>& tensors) {
  std::string out(kMagic);
  put_number(out, kVersion);
  put_number<std::uint64_t>(out, tensors.size());
  put_number<std::uint64_t>(out, metadata.entries().size());
  for (const auto& [key, value] : metadata.entries()) {
    put_string(out, key);
    put_value(out, value);
  }
  std::uint64_t offset = 0;
  for (const TensorSpec& tensor : tensors) {
    put_string(out, tensor.name);
    put_number<std::uint32_t>(out, tensor.shape.size());
    for (const std::uint64_t extent : tensor.shape) put_number(out, extent);
    put_number(out, tensor.type);
    put_number(out, offset);
    offset += tensor.bytes() + padding(tensor.bytes(), kDefaultAlignment);
  }
  out.append(padding(out.size(), kDefaultAlignment), '\0');
  return out;
}

}  // namespace

std::uint64_t TensorSpec::bytes() const {
  const kernels::QuantInfo& info = kernels::quant_info(type);
  if (shape.empty() || shape[0] % info.block_weights != 0) {
    throw Error(fmt::format("{} cannot be stored as {}: its rows are not a multiple of {} weights",
                            name, info.name, info.block_weights));
  }
  return std::accumulate(shape.begin() + 1, shape.end(), kernels::row_bytes(type, shape[0]),
                         std::multiplies<>());
}

Writer::Writer(PendingFile& file, const Metadata& metadata, const std::vector<TensorSpec>& tensors)
    : file_(file) {
  if (metadata.get_or(kAlignmentKey, kDefaultAlignment) != kDefaultAlignment) {
    throw std::invalid_argument("only the default alignment is written");
  }
  for (const TensorSpec& tensor : tensors) tensor_bytes_.push_back(tensor.bytes());
  const std::string header = encode_header(metadata, tensors);
  file_.append(std::as_bytes(std::span(header)));
  finish_full_tensors();
}

void Writer::write(std::span<const std::byte> bytes) {
  // Not in the constructor, because a file of holes needs no room.
  if (!std::exchange(space_checked_, true)) {
    file_.require_space(
        std::accumulate(tensor_bytes_.begin(), tensor_bytes_.end(), std::uint64_t{0}));
  }
  while (!bytes.empty()) {
    if (current_ == tensor_bytes_.size()) throw std::logic_error("a write past the last tensor");
    const std::uint64_t step = std::min(bytes.size(), tensor_bytes_[current_] - written_);
    file_.append(bytes.first(step));
    bytes = bytes.subspan(step);
    written_ += step;
    finish_full_tensors();
  }
}

void Writer::skip_to(std::size_t tensor) {
  space_checked_ = true;
  while (current_ < std::min(tensor, tensor_bytes_.size())) {
    file_.append_hole(tensor_bytes_[current_] - written_);
    written_ = tensor_bytes_[current_];
    finish_full_tensors();
  }
}

void Writer::finish() const {
  if (current_ != tensor_bytes_.size()) throw std::logic_error("a tensor has not been written");
}

void Writer::finish_full_tensors() {
  while (current_ < tensor_bytes_.size() && written_ == tensor_bytes_[current_]) {
    file_.append_hole(padding(written_, kDefaultAlignment));
    written_ = 0;
    ++current_;
  }
}

}  // namespace diemux::gguf
