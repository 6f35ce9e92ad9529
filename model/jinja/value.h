#pragma once

// What a template computes with: Python's values, immutable and cheap to copy.

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/jinja/limits.h"
#include "model/jinja/text.h"

namespace diemux::jinja {

class Value;
using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  // In order of insertion.

class Value {
 public:
  enum class Kind : std::uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kList,
    kTuple,
    kDict,
    kFunction,   // A global function.
    kMethod,     // Bound to its object.
    kNamespace,  // These three are numbers in the interpreter's tables, so values form no cycles.
    kMacro,
    kLoop,
  };

  Value() = default;
  explicit Value(bool flag) : kind_(Kind::kBool), integer_(flag) {}
  explicit Value(std::int64_t integer) : kind_(Kind::kInteger), integer_(integer) {}
  explicit Value(std::size_t count) : Value(static_cast<std::int64_t>(count)) {}
  explicit Value(double real);
  explicit Value(Text text);
  explicit Value(List items, Kind kind = Kind::kList);
  explicit Value(Dict entries);
  explicit Value(const char*) = delete;  // It would become a bool.

  static Value none() { return handle(Kind::kNone, 0); }
  static Value undefined(std::string_view name) { return named(Kind::kUndefined, name); }
  static Value function(std::string_view name) { return named(Kind::kFunction, name); }
  static Value big_integer(std::string_view digits) { return named(Kind::kInteger, digits); }
  static Value method(const Value& object, std::string_view name);
  static Value handle(Kind kind, std::size_t number);
  // Every string and key in it has this origin.
  static Value from_json(const nlohmann::ordered_json& json, Origin origin);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_defined() const { return !is(Kind::kUndefined); }
  bool is_missing() const { return is(Kind::kUndefined) || is(Kind::kNone); }
  bool is_whole() const { return is(Kind::kBool) || is(Kind::kInteger); }
  // An integer beyond 64 bits, from JSON. Its name() is its digits, and integer() throws.
  bool is_big() const { return is(Kind::kInteger) && payload_; }
  bool is_number() const { return is_whole() || is(Kind::kFloat); }
  bool is_array() const { return is(Kind::kList) || is(Kind::kTuple); }
  bool is_true() const;

  // These throw if the value is of another kind.
  std::int64_t integer() const;
  double real() const;
  const Text& text() const;
  const List& items() const;
  const Dict& entries() const;

  std::size_t handle_number() const { return integer_; }
  // Of a function, a method, or what was found undefined.
  std::string_view name() const;
  const Value& bound_object() const;

  // Roughly the bytes that it holds: itself, and with everything inside it.
  std::size_t shallow_bytes() const;
  std::size_t deep_bytes() const;

  // For messages, such as "a list".
  std::string description() const;
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  struct Payload;
  static Value named(Kind kind, std::string_view name);

  Kind kind_ = Kind::kUndefined;
  std::int64_t integer_ = 0;  // Or the bits of a float.
  std::shared_ptr<const Payload> payload_;
};

// Null if there is no such key.
const Value* find_entry(const Dict& entries, const Value& key);
const Value* find_entry(const Dict& entries, std::string_view key);
void set_entry(Dict& entries, const Value& key, const Value& value);

bool operator==(const Value& a, const Value& b);
bool operator<(const Value& a, const Value& b);

// What a for loop sees, as a list or tuple: characters, items or keys.
Value iterate(const Value& value);
// A list of (key, value) tuples.
Value pairs(const Dict& entries);
std::size_t length(const Value& value);

}  // namespace diemux::jinja
