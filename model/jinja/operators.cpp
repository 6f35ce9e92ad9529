#include <algorithm>
#include <cmath>

#include "model/jinja/builtins.h"
#include "model/jinja/print.h"

namespace diemux::jinja {
namespace {

using Kind = Value::Kind;

std::int64_t whole_arithmetic(std::string_view op, std::int64_t a, std::int64_t b) {
  __extension__ using Wide = __int128;
  const auto narrow = [](Wide value) {
    if (value < INT64_MIN || value > INT64_MAX) throw Error("an integer overflows");
    return static_cast<std::int64_t>(value);
  };
  if (op == "+") return narrow(Wide{a} + b);
  if (op == "-") return narrow(Wide{a} - b);
  if (op == "*") return narrow(Wide{a} * b);
  if (op == "**") {
    // Past 64 factors, only bases 0, 1 and -1 have not overflowed, and for them parity decides.
    std::int64_t power = 1;
    for (b = std::min(b, 64 + b % 2); b > 0; --b) power = narrow(Wide{power} * a);
    return power;
  }
  // Python rounds quotients down.
  const Wide remainder = (Wide{a} % b + b) % b;
  return narrow(op == "%" ? remainder : (a - remainder) / b);
}

double real_arithmetic(std::string_view op, double a, double b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (op == "/") return a / b;
  if (op == "**") return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == "%" ? remainder : std::round((a - remainder) / b);
}

bool is_sequence(const Value& value) {
  return value.is(Kind::kString) || value.is_array();
}

Value concatenate(const Value& left, const Value& right) {
  if (left.is(Kind::kString)) {
    Text text = left.text();
    text.append(right.text());
    return Value(std::move(text));
  }
  List items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value(std::move(items), left.kind());
}

Value repeat(const Value& sequence, std::int64_t count) {
  const std::size_t times = sequence.is_true() ? std::max<std::int64_t>(count, 0) : 0;
  if (times > 0 && sequence.deep_bytes() > kMaxValueBytes / times) refuse_large_value();
  if (sequence.is(Kind::kString)) {
    Text text;
    for (std::size_t i = 0; i < times; ++i) text.append(sequence.text());
    return Value(std::move(text));
  }
  List items;
  for (std::size_t i = 0; i < times; ++i) {
    items.insert(items.end(), sequence.items().begin(), sequence.items().end());
  }
  return Value(std::move(items), sequence.kind());
}

bool contains(const Value& container, const Value& wanted, Budget& budget) {
  budget.spend_bytes(container.shallow_bytes());
  if (!container.is_defined()) return false;
  if (container.is(Kind::kString)) {
    return find(container.text().bytes(), wanted.text().bytes()) != std::string::npos;
  }
  if (container.is(Kind::kDict)) return find_entry(container.entries(), wanted) != nullptr;
  return std::any_of(container.items().begin(), container.items().end(),
                     [&](const Value& item) { return compare("==", item, wanted, budget); });
}

void require_defined(const Value& object) {
  if (!object.is_defined()) object.reject("a value to look into");
}

// The indices that a slice picks from a sequence of this size.
std::vector<std::uint32_t> slice_indices(std::int64_t size, const Value& start, const Value& stop,
                                         const Value& step) {
  const std::int64_t stride =
      step.is_missing() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) throw Error("a slice cannot have a step of 0");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = size + low;
  const auto resolve = [&](const Value& bound, std::int64_t open) {
    if (bound.is_missing()) return open;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), low, high);
  };
  const std::int64_t end = resolve(stop, stride > 0 ? high : low);
  std::vector<std::uint32_t> indices;
  for (std::int64_t i = resolve(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end;
       i += stride) {
    indices.push_back(i);
  }
  return indices;
}

}  // namespace

Value arithmetic(std::string_view op, const Value& left, const Value& right) {
  if (op == "~") {
    Text text = to_text(left);
    print(right, text);
    return Value(std::move(text));
  }
  if (op == "+" && is_sequence(left)) return concatenate(left, right);
  if (op == "*" && is_sequence(left)) return repeat(left, right.integer());
  if (op == "*" && is_sequence(right)) return repeat(right, left.integer());
  const double a = left.real();
  const double b = right.real();
  if (b == 0 && (op == "/" || op == "//" || op == "%")) throw Error("division by zero");
  if (left.is_whole() && right.is_whole() && op != "/" && (op != "**" || b >= 0)) {
    return Value(whole_arithmetic(op, left.integer(), right.integer()));
  }
  return Value(real_arithmetic(op, a, b));
}

bool compare(std::string_view op, const Value& left, const Value& right, Budget& budget) {
  if (op == "in" || op == "not in") return contains(right, left, budget) == (op == "in");
  budget.spend_bytes(std::min(left.deep_bytes(), right.deep_bytes()));
  if (op == "==") return left == right;
  if (op == "!=") return left != right;
  return (op[0] == '<' ? left < right : right < left) || (op.ends_with('=') && left == right);
}

Value get_attribute(const Value& object, std::string_view name, Budget& budget) {
  require_defined(object);
  budget.spend_bytes(name.size());  // An undefined result keeps a copy.
  if (has_method(object, name)) return Value::method(object, name);
  if (object.is(Kind::kDict)) {
    budget.spend_steps(object.entries().size() / 4);
    if (const Value* entry = find_entry(object.entries(), name)) return *entry;
  }
  return Value::undefined(name);
}

Value get_item(const Value& object, const Value& key, Budget& budget) {
  require_defined(object);
  if (object.is(Kind::kDict)) {
    budget.spend_steps(object.entries().size() / 4);
    if (const Value* entry = find_entry(object.entries(), key)) return *entry;
  }
  if (key.is(Kind::kString)) return get_attribute(object, key.text().bytes(), budget);
  if (!is_sequence(object) || !key.is_whole()) return {};
  if (!object.is_array()) budget.spend_bytes(object.shallow_bytes());
  const auto size = static_cast<std::int64_t>(length(object));
  const std::int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  return object.is_array() ? object.items()[index]
                           : get_slice(object, Value(index), Value(index + 1), {});
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (object.is(Kind::kString)) {
    const std::vector<std::uint32_t> offsets = character_offsets(object.text().bytes());
    Text text;
    for (const std::uint32_t i : slice_indices(offsets.size() - 1, start, stop, step)) {
      text.append(object.text(), offsets[i], offsets[i + 1] - offsets[i]);
    }
    return Value(std::move(text));
  }
  List items;
  for (const std::uint32_t i : slice_indices(object.items().size(), start, stop, step)) {
    items.push_back(object.items()[i]);
  }
  return Value(std::move(items), object.kind());
}

}  // namespace diemux::jinja
