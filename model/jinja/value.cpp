#include "model/jinja/value.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "model/json/json.h"
#include "model/work/budget.h"

namespace diemux::jinja {

using Kind = Value::Kind;

struct Value::Payload {
  Text text;
  List items;
  Dict entries;
  std::size_t deep_bytes = 0;
  std::size_t depth = 0;

  // Bounds both measures, so that no walk over a value can be long or recurse far.
  void count(const Value& member) {
    deep_bytes += sizeof(Value) + member.deep_bytes();
    depth = std::max(depth, 1 + (member.payload_ ? member.payload_->depth : 0));
    if (depth > kMaxValueDepth) refuse_nesting(kMaxValueDepth);
    if (deep_bytes > kMaxValueBytes) refuse_large_value();
  }
};

namespace {

Value convert(const nlohmann::ordered_json& json, Origin origin, std::size_t depth) {
  if (depth > kMaxValueDepth) refuse_nesting(kMaxValueDepth);
  work::check();
  if (json.is_string()) return Value(Text(json.get_ref<const std::string&>(), origin));
  if (json.is_boolean()) return Value(json.get<bool>());
  if (json::is_spelled_number(json) ||
      (json.is_number_unsigned() && json.get<std::uint64_t>() > INT64_MAX)) {
    return Value::big_integer(json::to_text(json));
  }
  if (json.is_number_float()) return Value(json.get<double>());
  if (json.is_number()) return Value(json.get<std::int64_t>());
  if (json.is_array()) {
    List items;
    for (const auto& item : json) items.push_back(convert(item, origin, depth + 1));
    return Value(std::move(items));
  }
  if (!json.is_object()) return Value::none();
  Dict entries;
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    entries.emplace_back(Text(entry.key(), origin), convert(entry.value(), origin, depth + 1));
  }
  return Value(std::move(entries));
}

// Of two integers, one or both beyond 64 bits.
bool is_less_big(const Value& a, const Value& b) {
  if (a.real() != b.real()) return a.real() < b.real();
  const auto size = [](const Value& value) { return std::pair(value.name().size(), value.name()); };
  return a.real() > 0 ? size(a) < size(b) : size(b) < size(a);
}

bool same_entries(const Dict& a, const Dict& b) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const Value* other = a[i].first == b[i].first ? &b[i].second : find_entry(b, a[i].first);
    if (other == nullptr || *other != a[i].second) return false;
  }
  return true;
}

}  // namespace

Value::Value(double real) : kind_(Kind::kFloat), integer_(std::bit_cast<std::int64_t>(real)) {}

Value::Value(Text text) : kind_(Kind::kString) {
  auto payload = std::make_shared<Payload>();
  payload->deep_bytes = text.size();
  payload->text = std::move(text);
  payload_ = std::move(payload);
}

Value::Value(List items, Kind kind) : kind_(kind) {
  auto payload = std::make_shared<Payload>();
  for (const Value& item : items) payload->count(item);
  payload->items = std::move(items);
  payload_ = std::move(payload);
}

Value::Value(Dict entries) : kind_(Kind::kDict) {
  auto payload = std::make_shared<Payload>();
  for (const auto& [key, value] : entries) {
    payload->count(key);
    payload->count(value);
  }
  payload->entries = std::move(entries);
  payload_ = std::move(payload);
}

Value Value::named(Kind kind, std::string_view name) {
  Value value{Text(name)};
  value.kind_ = kind;
  return value;
}

Value Value::method(const Value& object, std::string_view name) {
  return Value(List{object, Value(Text(name))}, Kind::kMethod);
}

Value Value::handle(Kind kind, std::size_t number) {
  Value value(number);
  value.kind_ = kind;
  return value;
}

Value Value::from_json(const nlohmann::ordered_json& json, Origin origin) {
  return convert(json, origin, 0);
}

bool Value::is_true() const {
  if (is_missing()) return false;
  if (is_number()) return real() != 0;
  if (is(Kind::kString) || is_array() || is(Kind::kDict)) return deep_bytes() != 0;
  return true;
}

std::int64_t Value::integer() const {
  if (!is_whole()) reject("an integer");
  if (is_big()) throw Error("an integer of over 64 bits can only be printed and compared");
  return integer_;
}

double Value::real() const {
  if (!is_number()) reject("a number");
  if (is_big()) return std::strtod(payload_->text.bytes().c_str(), nullptr);
  return is(Kind::kFloat) ? std::bit_cast<double>(integer_) : static_cast<double>(integer_);
}

const Text& Value::text() const {
  if (!is(Kind::kString)) reject("a string");
  return payload_->text;
}

const List& Value::items() const {
  if (!is_array()) reject("a list");
  return payload_->items;
}

const Dict& Value::entries() const {
  if (!is(Kind::kDict)) reject("a mapping");
  return payload_->entries;
}

std::string_view Value::name() const {
  if (!payload_) return {};
  return (is(Kind::kMethod) ? payload_->items[1].text() : payload_->text).bytes();
}

const Value& Value::bound_object() const {
  return payload_->items.at(0);
}

std::size_t Value::shallow_bytes() const {
  if (!payload_) return 0;
  return sizeof(Payload) + payload_->text.size() +
         sizeof(Value) * (payload_->items.size() + 2 * payload_->entries.size());
}

std::size_t Value::deep_bytes() const {
  return payload_ ? payload_->deep_bytes : 0;
}

std::string Value::description() const {
  if (!is_defined() && !name().empty()) return fmt::format("'{}', which is undefined", name());
  static constexpr const char* kNames[] = {
      "an undefined value", "none",        "a boolean", "an integer", "a float",
      "a string",           "a list",      "a tuple",   "a mapping",  "a function",
      "a method",           "a namespace", "a macro",   "a loop"};
  return kNames[static_cast<std::size_t>(kind_)];
}

void Value::reject(std::string_view expected) const {
  throw Error(fmt::format("expected {}, but found {}", expected, description()));
}

const Value* find_entry(const Dict& entries, const Value& key) {
  for (const auto& entry : entries) {
    if (entry.first == key) return &entry.second;
  }
  return nullptr;
}

const Value* find_entry(const Dict& entries, std::string_view key) {
  for (const auto& entry : entries) {
    if (entry.first.is(Kind::kString) && entry.first.text().bytes() == key) return &entry.second;
  }
  return nullptr;
}

void set_entry(Dict& entries, const Value& key, const Value& value) {
  for (auto& entry : entries) {
    if (entry.first == key) {
      entry.second = value;
      return;
    }
  }
  entries.emplace_back(key, value);
}

bool operator==(const Value& a, const Value& b) {
  if (a.is_whole() && b.is_whole() && (a.is_big() || b.is_big())) return a.name() == b.name();
  if (a.is_whole() && b.is_whole()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.real() == b.real();
  if (a.kind() != b.kind()) return false;
  if (a.is_missing()) return true;
  if (a.is(Kind::kString)) return a.text().bytes() == b.text().bytes();
  if (a.is_array()) return a.items() == b.items();
  if (a.is(Kind::kDict)) return same_entries(a.entries(), b.entries());
  return a.handle_number() == b.handle_number() && a.name() == b.name();
}

bool operator<(const Value& a, const Value& b) {
  if (a.is_whole() && b.is_whole() && (a.is_big() || b.is_big())) return is_less_big(a, b);
  if (a.is_whole() && b.is_whole()) return a.integer() < b.integer();
  if (a.is_number()) return a.real() < b.real();
  if (a.is(Kind::kString)) return a.text().bytes() < b.text().bytes();
  if (!a.is_array()) a.reject("a value that has an order");
  const List& left = a.items();
  const List& right = b.items();
  const auto [first, second] = std::mismatch(left.begin(), left.end(), right.begin(), right.end());
  return second != right.end() && (first == left.end() || *first < *second);
}

Value iterate(const Value& value) {
  constexpr std::size_t kMaxCharacters = 1 << 21;
  if (value.is_array()) return value;
  List items;
  if (value.is(Kind::kDict)) {
    for (const auto& entry : value.entries()) items.push_back(entry.first);
  } else if (value.is(Kind::kString)) {
    const std::vector<std::uint32_t> offsets = character_offsets(value.text().bytes());
    if (offsets.size() > kMaxCharacters) throw Error("a string is too long to loop over");
    for (std::size_t i = 0; i + 1 < offsets.size(); ++i) {
      items.emplace_back(value.text().part(offsets[i], offsets[i + 1] - offsets[i]));
    }
  } else if (value.is_defined()) {
    value.reject("something to loop over");
  }
  return Value(std::move(items));
}

Value pairs(const Dict& entries) {
  List items;
  for (const auto& [key, value] : entries) items.emplace_back(List{key, value}, Kind::kTuple);
  return Value(std::move(items));
}

std::size_t length(const Value& value) {
  if (!value.is_defined()) return 0;
  if (value.is(Kind::kString)) return character_offsets(value.text().bytes()).size() - 1;
  return value.is(Kind::kDict) ? value.entries().size() : value.items().size();
}

}  // namespace diemux::jinja
