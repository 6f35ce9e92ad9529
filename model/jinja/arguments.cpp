#include <fmt/core.h>

#include "model/jinja/builtins.h"

namespace diemux::jinja {

const Value* Arguments::find(std::size_t position, std::string_view name) const {
  return position < positional.size() ? &positional[position] : find_entry(named, name);
}

const Value& Arguments::required(std::size_t position, std::string_view name) const {
  const Value* value = find(position, name);
  if (value == nullptr) throw Error(fmt::format("the argument '{}' is missing", name));
  return *value;
}

const Value* Arguments::optional(std::size_t position, std::string_view name) const {
  const Value* value = find(position, name);
  return value == nullptr || value->is(Value::Kind::kNone) ? nullptr : value;
}

const std::string* Arguments::string(std::size_t position, std::string_view name) const {
  const Value* value = optional(position, name);
  return value == nullptr ? nullptr : &value->text().bytes();
}

std::int64_t Arguments::integer(std::size_t position, std::string_view name,
                                std::int64_t fallback) const {
  const Value* value = optional(position, name);
  return value == nullptr ? fallback : value->integer();
}

bool Arguments::flag(std::size_t position, std::string_view name) const {
  const Value* value = find(position, name);
  return value != nullptr && value->is_true();
}

}  // namespace diemux::jinja
