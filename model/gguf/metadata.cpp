#include "model/gguf/metadata.h"

#include <fmt/core.h>

#include <cstring>
#include <type_traits>
#include <utility>

namespace diemux::gguf {
namespace {

template <typename T>
constexpr bool kIsVector = false;
template <typename T>
constexpr bool kIsVector<std::vector<T>> = true;

template <typename T>
constexpr ValueType type_of() {
  if (std::is_same_v<T, std::string>) return ValueType::kString;
  if (std::is_same_v<T, bool>) return ValueType::kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? ValueType::kF32 : ValueType::kF64;
  if (std::is_signed_v<T>) return sizeof(T) == 4 ? ValueType::kI32 : ValueType::kI64;
  if (sizeof(T) == 2) return ValueType::kU16;
  return sizeof(T) == 4 ? ValueType::kU32 : ValueType::kU64;
}

template <typename T>
std::string describe() {
  if constexpr (kIsVector<T>) return "an array, each element " + describe<typename T::value_type>();
  if (std::is_same_v<T, std::string>) return "a string";
  if (std::is_same_v<T, bool>) return "true or false";
  if (std::is_floating_point_v<T>) return "a number";
  return fmt::format("{} {}-bit integer", std::is_signed_v<T> ? "a" : "an unsigned", sizeof(T) * 8);
}

// Element `index`, if its type and size let it be a T.
template <typename T, typename Stored>
std::optional<T> convert(const Value& value, std::size_t index) {
  Stored stored;
  std::memcpy(&stored, value.numbers.data() + index * sizeof(Stored), sizeof(Stored));
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(stored);
  } else if constexpr (std::is_integral_v<Stored>) {
    if (std::in_range<T>(stored)) return static_cast<T>(stored);
  }
  return std::nullopt;
}

template <typename T>
std::optional<T> element(const Value& value, std::size_t index) {
  if constexpr (std::is_same_v<T, std::string>) {
    if (value.type == ValueType::kString) return value.strings[index];
  } else if constexpr (std::is_same_v<T, bool>) {
    if (value.type == ValueType::kBool) return value.numbers[index] != 0;
  } else {
    switch (value.type) {
      case ValueType::kU8:
        return convert<T, std::uint8_t>(value, index);
      case ValueType::kI8:
        return convert<T, std::int8_t>(value, index);
      case ValueType::kU16:
        return convert<T, std::uint16_t>(value, index);
      case ValueType::kI16:
        return convert<T, std::int16_t>(value, index);
      case ValueType::kU32:
        return convert<T, std::uint32_t>(value, index);
      case ValueType::kI32:
        return convert<T, std::int32_t>(value, index);
      case ValueType::kU64:
        return convert<T, std::uint64_t>(value, index);
      case ValueType::kI64:
        return convert<T, std::int64_t>(value, index);
      case ValueType::kF32:
        return convert<T, float>(value, index);
      case ValueType::kF64:
        return convert<T, double>(value, index);
      default:
        break;
    }
  }
  return std::nullopt;
}

template <typename T>
std::optional<T> decode(const Value& value) {
  if (value.is_array != kIsVector<T>) return std::nullopt;
  if constexpr (kIsVector<T>) {
    T elements;
    elements.reserve(value.size());
    for (std::size_t i = 0; i < value.size(); ++i) {
      auto next = element<typename T::value_type>(value, i);
      if (!next) return std::nullopt;
      elements.push_back(std::move(*next));
    }
    return elements;
  } else {
    return element<T>(value, 0);
  }
}

template <typename T>
void append(Value& value, T next) {
  if constexpr (std::is_same_v<T, std::string>) {
    value.strings.push_back(std::move(next));
  } else {
    value.numbers.append(reinterpret_cast<const char*>(&next), sizeof(T));
  }
}

template <typename T>
[[noreturn]] void throw_mismatch(const std::string& source, std::string_view key) {
  throw Error(fmt::format("{}: the key {} should be {}, and is not", source, key, describe<T>()));
}

}  // namespace

std::size_t value_bytes(ValueType type) {
  switch (type) {
    case ValueType::kU8:
    case ValueType::kI8:
    case ValueType::kBool:
      return 1;
    case ValueType::kU16:
    case ValueType::kI16:
      return 2;
    case ValueType::kU32:
    case ValueType::kI32:
    case ValueType::kF32:
      return 4;
    case ValueType::kU64:
    case ValueType::kI64:
    case ValueType::kF64:
      return 8;
    default:
      return 0;
  }
}

std::size_t Value::size() const {
  const std::size_t bytes = value_bytes(type);
  return bytes == 0 ? strings.size() : numbers.size() / bytes;
}

const Value& Metadata::value(std::string_view key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) throw Error(fmt::format("{}: the key {} is missing", source_, key));
  return found->second;
}

template <typename T>
T Metadata::get(std::string_view key) const {
  std::optional<T> decoded = decode<T>(value(key));
  if (!decoded || value(key).type == ValueType::kArray) throw_mismatch<T>(source_, key);
  return std::move(*decoded);
}

const std::vector<std::string>& Metadata::strings(std::string_view key) const {
  const Value& found = value(key);
  if (!found.is_array || found.type != ValueType::kString) {
    throw_mismatch<std::vector<std::string>>(source_, key);
  }
  return found.strings;
}

template <typename T>
void Metadata::set(std::string_view key, T value) {
  Value encoded{.is_array = kIsVector<T>};
  if constexpr (kIsVector<T>) {
    encoded.type = type_of<typename T::value_type>();
    for (T items = std::move(value); auto& next : items) append(encoded, std::move(next));
  } else {
    encoded.type = type_of<T>();
    append(encoded, std::move(value));
  }
  set_value(key, std::move(encoded));
}

void Metadata::set_value(std::string_view key, Value value) {
  entries_.insert_or_assign(std::string(key), std::move(value));
}

#define DIEMUX_INSTANTIATE(T)                          \
  template T Metadata::get<T>(std::string_view) const; \
  template void Metadata::set<T>(std::string_view, T)
DIEMUX_INSTANTIATE(bool);
DIEMUX_INSTANTIATE(std::string);
DIEMUX_INSTANTIATE(float);
DIEMUX_INSTANTIATE(double);
DIEMUX_INSTANTIATE(std::uint16_t);
DIEMUX_INSTANTIATE(std::uint32_t);
DIEMUX_INSTANTIATE(std::uint64_t);
DIEMUX_INSTANTIATE(std::int32_t);
DIEMUX_INSTANTIATE(std::int64_t);
DIEMUX_INSTANTIATE(std::vector<std::string>);
DIEMUX_INSTANTIATE(std::vector<float>);
DIEMUX_INSTANTIATE(std::vector<std::int32_t>);
DIEMUX_INSTANTIATE(std::vector<std::uint32_t>);
#undef DIEMUX_INSTANTIATE
template std::vector<bool> Metadata::get<std::vector<bool>>(std::string_view) const;

}  // namespace diemux::gguf
