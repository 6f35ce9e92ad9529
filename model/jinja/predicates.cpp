// Jinja's tests, as in `x is defined`.

#include <fmt/core.h>

#include <map>

#include "model/jinja/builtins.h"

namespace diemux::jinja {
namespace {

using Kind = Value::Kind;

template <Kind... kKinds>
bool is_any(const Value& value) {
  return (value.is(kKinds) || ...);
}

bool is_multiple(const Value& value, const Value& divisor) {
  return !arithmetic("%", value, divisor).is_true();
}

// Jinja's undefined value has a length and can be looped over.
constexpr auto kIsCollection =
    is_any<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kTuple, Kind::kDict>;

const std::map<std::string_view, bool (*)(const Value&)> kProperties = {
    {"boolean", is_any<Kind::kBool>},
    {"callable", is_any<Kind::kUndefined, Kind::kFunction, Kind::kMethod, Kind::kMacro>},
    {"defined", [](const Value& value) { return value.is_defined(); }},
    {"even", [](const Value& value) { return is_multiple(value, Value(std::int64_t{2})); }},
    {"false", [](const Value& value) { return value.is(Kind::kBool) && !value.is_true(); }},
    {"float", is_any<Kind::kFloat>},
    {"integer", is_any<Kind::kInteger>},
    {"iterable", kIsCollection},
    {"mapping", is_any<Kind::kDict>},
    {"none", is_any<Kind::kNone>},
    {"number", [](const Value& value) { return value.is_number(); }},
    {"odd", [](const Value& value) { return !is_multiple(value, Value(std::int64_t{2})); }},
    {"sequence", kIsCollection},
    {"string", is_any<Kind::kString>},
    {"true", [](const Value& value) { return value.is(Kind::kBool) && value.is_true(); }},
    {"undefined", is_any<Kind::kUndefined>},
};

const std::map<std::string_view, std::string_view> kComparisons = {
    {"==", "=="}, {"eq", "=="}, {"equalto", "=="}, {"!=", "!="},         {"ne", "!="}, {"in", "in"},
    {"<", "<"},   {"lt", "<"},  {"lessthan", "<"}, {"<=", "<="},         {"le", "<="}, {">", ">"},
    {"gt", ">"},  {">=", ">="}, {"ge", ">="},      {"greaterthan", ">"},
};

}  // namespace

bool apply_test(std::string_view name, const Value& input, const Arguments& arguments) {
  if (const auto property = kProperties.find(name); property != kProperties.end()) {
    return property->second(input);
  }
  if (const auto comparison = kComparisons.find(name); comparison != kComparisons.end()) {
    return compare(comparison->second, input, arguments.required(0, "other"), arguments.budget);
  }
  if (name == "divisibleby") return is_multiple(input, arguments.required(0, "num"));
  if (name == "sameas") {
    const Value& other = arguments.required(0, "other");
    return input.kind() == other.kind() && compare("==", input, other, arguments.budget);
  }
  throw Error(fmt::format("the test '{}' is not supported", name));
}

}  // namespace diemux::jinja
