#include "model/convert/safetensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kernels/quant/rows.h"
#include "model/convert/json.h"
#include "model/gguf/io.h"

namespace diemux::convert {
namespace {

using kernels::QuantType;

constexpr std::uint64_t kMaxWeights = std::uint64_t{1} << 48;
constexpr std::uint64_t kLengthBytes = 8;

std::string read_text(int fd, const std::string& path, std::uint64_t offset, std::uint64_t bytes) {
  std::string text(bytes, '\0');
  gguf::read_exactly(fd, path, offset, std::as_writable_bytes(std::span(text)));
  return text;
}

// A file begins with the length of its JSON header.
std::uint64_t header_bytes(int fd, const std::string& path, std::uint64_t file_bytes) {
  const std::string start = read_text(fd, path, 0, std::min<std::uint64_t>(file_bytes, 256));
  std::uint64_t length = 0;
  start.copy(reinterpret_cast<char*>(&length), kLengthBytes);
  if (length <= kMaxJsonBytes && kLengthBytes + length <= file_bytes) return length;
  const std::string_view cause = gguf::explain_impostor(start);
  throw Error(
      fmt::format("{} is not a safetensors file: {}", path,
                  cause.empty() ? "its header is damaged or cut short; download it again" : cause));
}

StoredTensor describe_tensor(const Json& entry, std::uint64_t data_bytes, const std::string& path) {
  StoredTensor tensor{.name = entry.key(), .dtype = entry["dtype"].string(), .path = path};
  for (const QuantType type : {QuantType::kF32, QuantType::kF16, QuantType::kBF16}) {
    if (kernels::quant_info(type).name == tensor.dtype) tensor.type = type;
  }
  std::uint64_t weights = 1;
  for (const Json& extent : entry["shape"].items()) {
    tensor.shape.push_back(extent.integer(0, kMaxWeights / std::max<std::uint64_t>(weights, 1)));
    weights *= tensor.shape.back();
  }
  const std::vector<Json> range = entry["data_offsets"].items();
  if (range.size() != 2) entry.refuse("it should have two data_offsets");
  tensor.offset = range[0].integer();
  const std::uint64_t end = range[1].integer();
  if (end > data_bytes) {
    throw Error(fmt::format("{} is cut short: it ends before {} does; download it again", path,
                            gguf::printable(tensor.name)));
  }
  if (end < tensor.offset || (tensor.is_bytes() && end - tensor.offset != weights) ||
      (tensor.type && end - tensor.offset != kernels::row_bytes(*tensor.type, weights))) {
    entry.refuse("its data_offsets disagree with its shape");
  }
  return tensor;
}

}  // namespace

void StoredTensor::read_bytes(std::uint64_t first, std::span<std::byte> bytes) const {
  gguf::read_exactly(fd, path, offset + first, bytes);
}

void StoredTensor::read(std::uint64_t first, std::span<float> values) const {
  std::vector<std::byte> stored(kernels::row_bytes(type.value(), values.size()));
  read_bytes(kernels::row_bytes(*type, first), stored);
  kernels::dequantize_row(*type, stored, values);
}

std::vector<std::string> weight_files(const Checkpoint& checkpoint) {
  const std::string index = "model.safetensors.index.json";
  // Like transformers, prefer the single file: an earlier save may have left the index behind.
  if (checkpoint.has("model.safetensors") || !checkpoint.has(index)) return {"model.safetensors"};
  std::set<std::string> files;
  for (const Json& file : checkpoint.json(index)["weight_map"].fields()) {
    files.insert(file.string());
  }
  return {files.begin(), files.end()};
}

std::map<std::string, StoredTensor> index_tensors(const Checkpoint& checkpoint) {
  std::map<std::string, StoredTensor> tensors;
  for (const std::string& file : weight_files(checkpoint)) {
    const int fd = checkpoint.fd(file);
    const std::string path = checkpoint.path_of(file);
    const std::uint64_t file_bytes = gguf::file_bytes(fd, path);
    const std::uint64_t length = header_bytes(fd, path, file_bytes);
    for (const Json& entry :
         Json::parse(read_text(fd, path, kLengthBytes, length), path).fields()) {
      if (entry.key() == "__metadata__") continue;
      StoredTensor tensor = describe_tensor(entry, file_bytes - kLengthBytes - length, path);
      tensor.fd = fd;
      tensor.offset += kLengthBytes + length;
      if (!tensors.emplace(entry.key(), std::move(tensor)).second)
        entry.refuse("another file holds it too");
    }
  }
  return tensors;
}

}  // namespace diemux::convert
