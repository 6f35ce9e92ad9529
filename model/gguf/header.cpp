#include "model/gguf/header.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "model/gguf/format.h"
#include "model/gguf/io.h"

namespace diemux::gguf {
namespace {

constexpr std::uint64_t kMaxWeights = std::uint64_t{1}
                                      << 48;  // Keeps byte counts from overflowing.
constexpr std::uint32_t kMaxAlignment = 1 << 24;

constexpr std::uint32_t kMaxArrayDepth = 64;

struct StoredType {
  std::uint32_t id;
  std::string_view name;
  std::uint32_t block_weights;
  std::uint32_t block_bytes;
};

// GGUF types without a kernel here. Knowing their sizes lets us check the files that hold them.
constexpr std::array<StoredType, 10> kOtherTypes{{
    {9, "Q8_1", 32, 36},
    {15, "Q8_K", 256, 292},
    {24, "I8", 1, 1},
    {25, "I16", 1, 2},
    {26, "I32", 1, 4},
    {27, "I64", 1, 8},
    {28, "F64", 1, 8},
    {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66},
    {40, "NVFP4", 64, 36},
}};

struct CutShort : Error {
  using Error::Error;
};

// Reads a file from its start through a small buffer.
class Cursor {
 public:
  Cursor(int fd, const std::string& path, std::uint64_t& budget_bytes)
      : fd_(fd), path_(path), size_(file_bytes(fd, path)), budget_bytes_(budget_bytes) {
    refill();
  }

  std::uint64_t position() const { return position_; }
  std::uint64_t size() const { return size_; }
  std::string_view buffered() const { return std::string_view(buffer_).substr(used_); }

  [[noreturn]] void damaged(const std::string& cause) const {
    throw Error(fmt::format("{} is damaged: {}; download it again", path_, cause));
  }

  // Checks, before anything is allocated, that `count` items fit in the file and in memory.
  void expect(std::uint64_t count, std::uint64_t stored_bytes, std::uint64_t memory_bytes) {
    if (count > (size_ - position_) / stored_bytes) {
      throw CutShort(fmt::format(
          "{} is cut short: its {} bytes end inside the header; download it again", path_, size_));
    }
    if (memory_bytes != 0 && count > budget_bytes_ / memory_bytes) {
      damaged(fmt::format("its header is over the limit of {} MiB", kMaxHeaderBytes >> 20));
    }
    budget_bytes_ -= count * memory_bytes;
  }

  template <typename T>
  T number() {
    expect(1, sizeof(T), 0);
    T value;
    copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  std::uint64_t count(std::string_view what, std::uint64_t limit) {
    const auto value = number<std::uint64_t>();
    if (value > limit) damaged(fmt::format("it claims {} {}; the limit is {}", value, what, limit));
    return value;
  }

  std::string bytes(std::uint64_t count, std::uint64_t each = 1) {
    expect(count, each, each);
    std::string out(count * each, '\0');
    copy(out.data(), out.size());
    return out;
  }

  std::string name() { return bytes(count("bytes in a name", kMaxNameBytes)); }

 private:
  void refill() {
    constexpr std::uint64_t kBufferBytes = 64 << 10;
    buffer_.resize(std::min(kBufferBytes, size_ - position_));
    read_exactly(fd_, path_, position_, std::as_writable_bytes(std::span(buffer_)));
    used_ = 0;
  }

  void copy(char* out, std::size_t count) {
    while (count > 0) {
      if (used_ == buffer_.size()) refill();
      const std::size_t step = buffer_.copy(out, count, used_);
      out += step;
      count -= step;
      used_ += step;
      position_ += step;
    }
  }

  int fd_;
  const std::string& path_;
  std::uint64_t size_;
  std::uint64_t& budget_bytes_;
  std::string buffer_;
  std::size_t used_ = 0;
  std::uint64_t position_ = 0;
};

void read_preamble(Cursor& cursor, const std::string& path) {
  if (!cursor.buffered().starts_with(kMagic)) {
    std::string_view cause = explain_impostor(cursor.buffered());
    if (cause.empty())
      cause = "it does not begin with \"GGUF\"; name a .gguf file or hf:OWNER/REPO";
    throw Error(fmt::format("{} is not a GGUF file: {}", path, cause));
  }
  cursor.bytes(kMagic.size());
  const auto version = cursor.number<std::uint32_t>();
  if (version == 2 || version == kVersion) return;
  if (version == kVersion << 24) throw Error(path + " is big-endian; use the little-endian file");
  throw Error(fmt::format("{} is GGUF version {}; only versions 2 and 3 are read", path, version));
}

// No key that we use has arrays of arrays, so only their outermost type is kept.
Value read_array(Cursor& cursor, const std::string& key, std::uint32_t depth);

Value read_items(Cursor& cursor, const std::string& key, ValueType type, std::uint64_t count,
                 std::uint32_t depth) {
  Value value{.type = type, .is_array = depth > 0};
  if (type == ValueType::kString) {
    cursor.expect(count, sizeof(std::uint64_t), sizeof(std::string));
    value.strings.resize(count);
    for (std::string& text : value.strings)
      text = cursor.bytes(cursor.count("bytes in a string", kMaxStringBytes));
  } else if (value_bytes(type) != 0) {
    value.numbers = cursor.bytes(count, value_bytes(type));
  } else if (type == ValueType::kArray) {
    cursor.expect(count, sizeof(ValueType) + sizeof(std::uint64_t), sizeof(Value));
    for (std::uint64_t i = 0; i < count; ++i) read_array(cursor, key, depth + 1);
  } else {
    cursor.damaged(fmt::format("the key {} holds an unknown type", printable(key)));
  }
  return value;
}

Value read_array(Cursor& cursor, const std::string& key, std::uint32_t depth) {
  if (depth > kMaxArrayDepth) {
    cursor.damaged(fmt::format("the key {} nests arrays past the limit of {}", printable(key),
                               kMaxArrayDepth));
  }
  const auto type = cursor.number<ValueType>();
  return read_items(cursor, key, type, cursor.count("items in an array", kMaxArrayItems), depth);
}

Value read_value(Cursor& cursor, const std::string& key) {
  const auto type = cursor.number<ValueType>();
  return type == ValueType::kArray ? read_array(cursor, key, 1)
                                   : read_items(cursor, key, type, 1, 0);
}

void set_type(const Cursor& cursor, Tensor& tensor, std::uint32_t id, std::uint64_t weights) {
  std::optional<StoredType> stored;
  for (const StoredType& other : kOtherTypes) {
    if (other.id == id) stored = other;
  }
  for (const kernels::QuantInfo& info : kernels::kQuantTypes) {
    if (static_cast<std::uint32_t>(info.type) != id) continue;
    tensor.type = info.type;
    stored = StoredType{id, info.name, info.block_weights, info.block_bytes};
  }
  tensor.type_name = stored ? std::string(stored->name) : fmt::format("type {}", id);
  if (!stored) return;
  if (tensor.shape[0] % stored->block_weights != 0) {
    cursor.damaged(fmt::format("{} has rows of {} weights, which are not whole {} blocks",
                               printable(tensor.name), tensor.shape[0], stored->name));
  }
  tensor.bytes = weights / stored->block_weights * stored->block_bytes;
}

Tensor read_tensor(Cursor& cursor) {
  Tensor tensor{.name = cursor.name()};
  const auto dimensions = cursor.number<std::uint32_t>();
  if (dimensions > kMaxDimensions) {
    cursor.damaged(fmt::format("{} has {} dimensions", printable(tensor.name), dimensions));
  }
  std::uint64_t weights = 1;
  for (std::uint32_t i = 0; i < dimensions; ++i) {
    tensor.shape.push_back(cursor.number<std::uint64_t>());
    if (tensor.shape.back() > kMaxWeights / std::max<std::uint64_t>(weights, 1)) {
      cursor.damaged(printable(tensor.name) + " has an impossible shape");
    }
    weights *= tensor.shape.back();
  }
  if (tensor.shape.empty()) tensor.shape = {1};
  set_type(cursor, tensor, cursor.number<std::uint32_t>(), weights);
  tensor.offset = cursor.number<std::uint64_t>();
  return tensor;
}

// Makes offsets count from the file's start, and checks that the tensors lie apart and within it.
void place_tensors(const Cursor& cursor, const std::string& path, Header& header) {
  const auto alignment = header.metadata.get_or(kAlignmentKey, kDefaultAlignment);
  if (!std::has_single_bit(alignment) || alignment > kMaxAlignment) {
    cursor.damaged(fmt::format("its alignment is {}", alignment));
  }
  const std::uint64_t start = cursor.position() + padding(cursor.position(), alignment);
  std::vector<Tensor*> by_offset;
  for (Tensor& tensor : header.tensors) by_offset.push_back(&tensor);
  std::sort(by_offset.begin(), by_offset.end(), [](const Tensor* a, const Tensor* b) {
    return std::pair(a->offset, a->bytes) < std::pair(b->offset, b->bytes);
  });
  std::uint64_t end = 0;
  for (Tensor* tensor : by_offset) {
    if (tensor->offset % alignment != 0 || tensor->offset > kMaxWeights ||
        start + tensor->offset < end) {
      cursor.damaged(printable(tensor->name) + " is misplaced or overlaps another tensor");
    }
    tensor->offset += start;
    end = tensor->offset + tensor->bytes;
  }
  // Writers pad the last tensor too, so a file that ends inside that padding has been cut.
  if (cursor.size() != end) end += padding(end, alignment);
  if (cursor.size() < end) {
    throw Error(fmt::format("{} is cut short: it has {} bytes of {}; download it again", path,
                            cursor.size(), end));
  }
}

Header read_entries(Cursor& cursor, const std::string& path) {
  read_preamble(cursor, path);
  const std::uint64_t tensors = cursor.count("tensors", kMaxTensors);
  const std::uint64_t keys = cursor.count("keys", kMaxKeys);
  Header header{Metadata(path), {}};
  for (std::uint64_t i = 0; i < keys; ++i) {
    const std::string key = cursor.name();
    if (header.metadata.has(key)) cursor.damaged("the key " + printable(key) + " appears twice");
    header.metadata.set_value(key, read_value(cursor, key));
  }
  for (std::uint64_t i = 0; i < tensors; ++i) header.tensors.push_back(read_tensor(cursor));
  return header;
}

}  // namespace

Header read_header(int fd, const std::string& path, std::uint64_t& budget_bytes) {
  Cursor cursor(fd, path, budget_bytes);
  Header header = read_entries(cursor, path);
  place_tensors(cursor, path, header);
  return header;
}

std::optional<Header> read_header_so_far(int fd, const std::string& path) {
  std::uint64_t budget_bytes = kMaxHeaderBytes;
  Cursor cursor(fd, path, budget_bytes);
  try {
    if (cursor.size() >= kMagic.size()) return read_entries(cursor, path);
  } catch (const CutShort&) {
    // More of the file will tell.
  }
  return std::nullopt;
}

}  // namespace diemux::gguf
