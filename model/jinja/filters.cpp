#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include "model/jinja/builtins.h"
#include "model/jinja/print.h"

namespace diemux::jinja {
namespace {

using Kind = Value::Kind;
using Filter = Value (*)(const Value& input, const Arguments& arguments);

// Follows a path such as "function.name". A null path gives the item itself.
Value follow(Value item, const Value* path, Budget& budget) {
  budget.spend_steps(1);
  if (path == nullptr) return item;
  if (!path->is(Kind::kString)) return get_item(item, *path, budget);
  for (const Text& part : split(path->text(), ".", -1)) {
    const std::string_view digits = part.bytes();
    std::int64_t index = 0;
    const bool is_index = std::from_chars(digits.begin(), digits.end(), index).ptr == digits.end();
    item = get_item(item, is_index ? Value(index) : Value(part), budget);
  }
  return item;
}

// Each item after the key that it is ordered by. The two arguments are at these positions.
Dict keyed(const Value& input, const Arguments& arguments, std::size_t case_position,
           const Value* path) {
  const bool ignore_case = !arguments.flag(case_position, "case_sensitive");
  const Value items = iterate(input);
  Dict result;
  for (const Value& item : items.items()) {
    Value key = follow(item, path, arguments.budget);
    arguments.budget.spend_bytes(key.deep_bytes());
    if (ignore_case && key.is(Kind::kString)) key = Value(change_case(key.text(), Case::kLower));
    result.emplace_back(key, item);
  }
  return result;
}

Value sorted(Dict entries, bool reverse, Budget& budget) {
  std::stable_sort(entries.begin(), entries.end(), [&](const auto& a, const auto& b) {
    budget.spend_steps(1);
    return reverse ? b.first < a.first : a.first < b.first;
  });
  List items;
  for (const auto& entry : entries) items.push_back(entry.second);
  return Value(std::move(items));
}

Value sort_filter(const Value& input, const Arguments& arguments) {
  return sorted(keyed(input, arguments, 1, arguments.optional(2, "attribute")),
                arguments.flag(0, "reverse"), arguments.budget);
}

Value dictsort_filter(const Value& input, const Arguments& arguments) {
  const std::string* by = arguments.string(1, "by");
  const Value column(std::int64_t{by != nullptr && *by == "value"});
  return sorted(keyed(pairs(input.entries()), arguments, 0, &column), arguments.flag(2, "reverse"),
                arguments.budget);
}

template <bool kLargest>
Value extreme_filter(const Value& input, const Arguments& arguments) {
  const Value order = sorted(keyed(input, arguments, 0, arguments.optional(1, "attribute")),
                             kLargest, arguments.budget);
  return order.is_true() ? order.items().front() : Value();
}

Value unique_filter(const Value& input, const Arguments& arguments) {
  Dict seen;
  List items;
  for (const auto& entry : keyed(input, arguments, 0, arguments.optional(1, "attribute"))) {
    arguments.budget.spend_steps(seen.size());
    if (find_entry(seen, entry.first) != nullptr) continue;
    seen.push_back(entry);
    items.push_back(entry.second);
  }
  return Value(std::move(items));
}

// The arguments for a filter or test that an argument names.
Arguments after(const Arguments& arguments, std::size_t count) {
  const List& all = arguments.positional;
  return {List(all.begin() + std::min(count, all.size()), all.end()), arguments.named,
          arguments.budget};
}

Value map_filter(const Value& input, const Arguments& arguments) {
  const Value items = iterate(input.is_true() ? input : Value());
  const Arguments rest = after(arguments, 1);
  const Value* fallback = find_entry(arguments.named, "default");
  List results;
  for (const Value& item : items.items()) {
    if (arguments.positional.empty()) {
      const Value found = follow(item, &arguments.required(0, "attribute"), arguments.budget);
      results.push_back(found.is_defined() || fallback == nullptr ? found : *fallback);
    } else {
      results.push_back(apply_filter(arguments.positional[0].text().bytes(), item, rest));
    }
  }
  return Value(std::move(results));
}

template <bool kKeep, bool kByAttribute>
Value select_filter(const Value& input, const Arguments& arguments) {
  const Value items = iterate(input.is_true() ? input : Value());
  const Value* path = kByAttribute ? &arguments.required(0, "attribute") : nullptr;
  const std::string* test = arguments.string(kByAttribute, "test");
  const Arguments rest = after(arguments, kByAttribute + 1);
  List results;
  for (const Value& item : items.items()) {
    const Value subject = follow(item, path, arguments.budget);
    if ((test != nullptr ? apply_test(*test, subject, rest) : subject.is_true()) == kKeep) {
      results.push_back(item);
    }
  }
  return Value(std::move(results));
}

Value join_filter(const Value& input, const Arguments& arguments) {
  const Value items = iterate(input);
  const Value* separator = arguments.find(0, "d");
  Text text;
  for (const Value& item : items.items()) {
    if (separator != nullptr && &item != items.items().data()) print(*separator, text);
    print(follow(item, arguments.optional(1, "attribute"), arguments.budget), text);
  }
  return Value(std::move(text));
}

Value sum_filter(const Value& input, const Arguments& arguments) {
  const Value items = iterate(input);
  const Value* start = arguments.find(1, "start");
  Value total = start != nullptr ? *start : Value(std::int64_t{0});
  for (const Value& item : items.items()) {
    total =
        arithmetic("+", total, follow(item, arguments.optional(0, "attribute"), arguments.budget));
    arguments.budget.spend_bytes(total.shallow_bytes());
  }
  return total;
}

// A width is a string, or a count of spaces.
Text indentation(const Value& width) {
  return (width.is(Kind::kString) ? width : arithmetic("*", Value(Text(" ")), width)).text();
}

Value indent_filter(const Value& input, const Arguments& arguments) {
  const Value* width = arguments.find(0, "width");
  const Text indent = indentation(width != nullptr ? *width : Value(std::int64_t{4}));
  Text ended = input.text();
  ended.append("\n");
  const std::vector<Text> lines = split_lines(ended);
  Text text;
  for (const Text& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) text.append("\n");
    if (is_first ? arguments.flag(1, "first") : !line.empty() || arguments.flag(2, "blank")) {
      text.append(indent);
    }
    text.append(line);
  }
  return Value(std::move(text));
}

// The arguments are those that transformers gives this filter, not Jinja's.
Value tojson_filter(const Value& input, const Arguments& arguments) {
  JsonStyle style;
  style.ascii_only = arguments.flag(0, "ensure_ascii");
  style.sort_keys = arguments.flag(3, "sort_keys");
  if (const Value* indent = arguments.optional(1, "indent")) {
    style.indent = indentation(*indent);
    style.item_separator = Text(",");
  }
  if (const Value* separators = arguments.optional(2, "separators")) {
    if (separators->items().size() != 2) throw Error("tojson takes two separators");
    style.item_separator = separators->items()[0].text();
    style.key_separator = separators->items()[1].text();
  }
  return Value(to_json(input, style));
}

template <typename Number>
std::optional<Number> read_number(const Value& input) {
  if (!input.is_defined()) input.reject("a value to convert");
  if (!input.is(Kind::kString)) return std::nullopt;
  std::string_view digits = strip(input.text().bytes(), Side::kBoth);
  if (digits.starts_with('+')) digits.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  return error == std::errc() && end == digits.end() ? std::optional(number) : std::nullopt;
}

std::optional<double> as_real(const Value& input) {
  return input.is_number() ? input.real() : read_number<double>(input);
}

Value float_filter(const Value& input, const Arguments& arguments) {
  if (const std::optional<double> real = as_real(input)) return Value(*real);
  const Value* fallback = arguments.find(0, "default");
  return fallback != nullptr ? *fallback : Value(0.0);
}

Value int_filter(const Value& input, const Arguments& arguments) {
  if (arguments.integer(1, "base", 10) != 10) throw Error("int reads only base 10");
  if (input.is_whole()) return input.is_big() ? input : Value(input.integer());
  if (const auto whole = read_number<std::int64_t>(input)) return Value(*whole);
  const std::optional<double> real = as_real(input);
  if (real && std::abs(*real) < 0x1p63) return Value(static_cast<std::int64_t>(*real));
  const Value* fallback = arguments.find(0, "default");
  return fallback != nullptr ? *fallback : Value(std::int64_t{0});
}

Value default_filter(const Value& input, const Arguments& arguments) {
  if (arguments.flag(1, "boolean") ? input.is_true() : input.is_defined()) return input;
  const Value* fallback = arguments.find(0, "default_value");
  return fallback != nullptr ? *fallback : Value(Text());
}

Value replace_filter(const Value& input, const Arguments& arguments) {
  return Value(replace(to_text(input), to_text(arguments.required(0, "old")).bytes(),
                       to_text(arguments.required(1, "new")), arguments.integer(2, "count", -1)));
}

// Jinja starts a word only after these, where Python's str.title does after any non-letter.
Value title_filter(const Value& input, const Arguments& /*arguments*/) {
  const Text text = to_text(input);
  Text result;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end =
        std::min(text.bytes().find_first_of("- \t\n\r\f\v({[<", begin), text.size() - 1) + 1;
    result.append(change_case(text.part(begin, end - begin), Case::kCapitalized));
    begin = end;
  }
  return Value(std::move(result));
}

template <Case kCase>
Value case_filter(const Value& input, const Arguments& /*arguments*/) {
  return Value(change_case(to_text(input), kCase));
}

template <std::int64_t kIndex>
Value end_filter(const Value& input, const Arguments& arguments) {
  return get_item(input.is(Kind::kString) ? input : iterate(input), Value(kIndex),
                  arguments.budget);
}

Value length_filter(const Value& input, const Arguments& /*arguments*/) {
  return Value(length(input));
}

Value string_filter(const Value& input, const Arguments& /*arguments*/) {
  return Value(to_text(input));
}

const std::map<std::string_view, Filter> kFilters = {
    {"abs",
     [](const Value& input, const Arguments&) {
       return arithmetic(input.real() < 0 ? "-" : "+", Value(std::int64_t{0}), input);
     }},
    {"capitalize", case_filter<Case::kCapitalized>},
    {"count", length_filter},
    {"d", default_filter},
    {"default", default_filter},
    {"dictsort", dictsort_filter},
    {"first", end_filter<0>},
    {"float", float_filter},
    {"indent", indent_filter},
    {"int", int_filter},
    {"items",
     [](const Value& input, const Arguments&) {
       return input.is_defined() ? pairs(input.entries()) : Value(List());
     }},
    {"join", join_filter},
    {"last", end_filter<-1>},
    {"length", length_filter},
    {"list", [](const Value& input, const Arguments&) { return Value(iterate(input).items()); }},
    {"lower", case_filter<Case::kLower>},
    {"map", map_filter},
    {"max", extreme_filter<true>},
    {"min", extreme_filter<false>},
    {"reject", select_filter<false, false>},
    {"rejectattr", select_filter<false, true>},
    {"replace", replace_filter},
    {"reverse",
     [](const Value& input, const Arguments&) {
       return get_slice(input.is(Kind::kString) ? input : iterate(input), {}, {},
                        Value(std::int64_t{-1}));
     }},
    {"safe", string_filter},
    {"select", select_filter<true, false>},
    {"selectattr", select_filter<true, true>},
    {"sort", sort_filter},
    {"string", string_filter},
    {"sum", sum_filter},
    {"title", title_filter},
    {"tojson", tojson_filter},
    {"trim",
     [](const Value& input, const Arguments& arguments) {
       return Value(strip(to_text(input), Side::kBoth, arguments.string(0, "chars")));
     }},
    {"unique", unique_filter},
    {"upper", case_filter<Case::kUpper>},
};

}  // namespace

Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments) {
  const auto filter = kFilters.find(name);
  if (filter == kFilters.end()) throw Error(fmt::format("the filter '{}' is not supported", name));
  // Templates ask for the length of the conversation once per message.
  const bool is_instant = filter->second == length_filter && input.is_array();
  if (!is_instant) arguments.budget.spend_bytes(input.shallow_bytes());
  Value result = filter->second(input, arguments);
  arguments.budget.spend_bytes(result.shallow_bytes());
  return result;
}

}  // namespace diemux::jinja
