#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace diemux::gguf {

// A file that is damaged, or that lacks what the caller needs. The message names it.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The values are GGUF's type ids.
enum class ValueType : std::uint32_t {
  kU8 = 0,
  kI8 = 1,
  kU16 = 2,
  kI16 = 3,
  kU32 = 4,
  kI32 = 5,
  kF32 = 6,
  kBool = 7,
  kString = 8,
  kArray = 9,
  kU64 = 10,
  kI64 = 11,
  kF64 = 12,
};

// Bytes of one number of this type; 0 for strings, arrays and ids that GGUF does not define.
std::size_t value_bytes(ValueType type);

// One value, or an array of values of one type.
struct Value {
  ValueType type = ValueType::kU32;  // Of the elements. If they are arrays, none is kept.
  bool is_array = false;
  std::string numbers;               // Packed as in the file, unless the type is kString.
  std::vector<std::string> strings;  // If the type is kString.

  std::size_t size() const;
  bool operator==(const Value&) const = default;
};

// A file's keys and values.
//
// T is bool, std::string, float, double, a 16-, 32- or 64-bit unsigned or a 32- or 64-bit signed
// integer, or a vector of std::string, float, std::int32_t or std::uint32_t. An integer of any
// width reads as any number type that holds it. A wrong type or range throws Error.
class Metadata {
 public:
  using Entries = std::map<std::string, Value, std::less<>>;

  Metadata() = default;
  // `source` is the file's name, for error messages.
  explicit Metadata(std::string source) : source_(std::move(source)) {}

  bool has(std::string_view key) const { return entries_.contains(key); }
  // Throws if the key is missing.
  const Value& value(std::string_view key) const;
  template <typename T>
  T get(std::string_view key) const;
  template <typename T>
  std::optional<T> find(std::string_view key) const {
    return has(key) ? std::optional<T>(get<T>(key)) : std::nullopt;
  }
  template <typename T>
  T get_or(std::string_view key, T fallback) const {
    return has(key) ? get<T>(key) : std::move(fallback);
  }
  // An array of strings, without a copy.
  const std::vector<std::string>& strings(std::string_view key) const;

  // Stores the value in the GGUF type that matches T, replacing any other under that key.
  template <typename T>
  void set(std::string_view key, T value);
  void set(std::string_view key, const char* value) { set(key, std::string(value)); }
  void set_value(std::string_view key, Value value);
  void erase(std::string_view key) { entries_.erase(std::string(key)); }

  const Entries& entries() const { return entries_; }
  const std::string& source() const { return source_; }

 private:
  std::string source_ = "the model";
  Entries entries_;
};

}  // namespace diemux::gguf
