#pragma once

// Everything that a template can do to values, apart from namespaces, macros and loops.

#include <string_view>

#include "model/jinja/limits.h"
#include "model/jinja/value.h"

namespace diemux::jinja {

struct Arguments {
  List positional;
  Dict named;
  Budget& budget;

  // The argument with this position or name; null if there is none.
  const Value* find(std::size_t position, std::string_view name) const;
  const Value& required(std::size_t position, std::string_view name) const;
  // These treat none like an absent argument.
  const Value* optional(std::size_t position, std::string_view name) const;
  const std::string* string(std::size_t position, std::string_view name) const;
  std::int64_t integer(std::size_t position, std::string_view name, std::int64_t fallback) const;
  bool flag(std::size_t position, std::string_view name) const;
};

// + - * / // % ** ~
Value arithmetic(std::string_view op, const Value& left, const Value& right);
// == != < <= > >= in, not in
bool compare(std::string_view op, const Value& left, const Value& right, Budget& budget);

// a.name prefers a method to an entry, and a[key] an entry to a method.
Value get_attribute(const Value& object, std::string_view name, Budget& budget);
Value get_item(const Value& object, const Value& key, Budget& budget);
// Undefined or none leaves a bound open.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

bool has_method(const Value& object, std::string_view name);
Value call_method(const Value& object, std::string_view name, const Arguments& arguments);
Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& input, const Arguments& arguments);

}  // namespace diemux::jinja
