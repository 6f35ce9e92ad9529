#include "model/json/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "model/work/budget.h"

namespace diemux::json {
namespace {

constexpr std::size_t kMaxCauseBytes = 200;

// Stops the parser at the first problem.
class LimitCheck : public nlohmann::json_sax<Value> {
 public:
  explicit LimitCheck(const Limits& limits) : limits_(limits) {}

  const std::string& problem() const { return problem_; }

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(); }
  bool string(string_t& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(string_t& /*name*/) override {
    if (keys_.back() == kWideKeys && ++wide_objects_ > limits_.wide_objects) {
      problem_ =
          fmt::format("has over {} objects of over {} keys", limits_.wide_objects, kWideKeys);
      return false;
    }
    return within(++keys_.back(), limits_.keys, "keys in one object");
  }
  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Value::exception& error) override {
    const std::string_view what = error.what();
    problem_ = fmt::format("is not valid JSON at byte {}: {}", position,
                           what.substr(what.find("] ") + 2, kMaxCauseBytes));
    return false;
  }

 private:
  bool within(std::size_t amount, std::size_t limit, const char* what) {
    if (amount > limit) problem_ = fmt::format("has over {} {}", limit, what);
    return amount <= limit;
  }
  bool count() {
    work::check();
    return within(++values_, limits_.values, "values");
  }
  bool enter() {
    keys_.push_back(0);
    return count() && within(keys_.size(), limits_.depth, "levels of nesting");
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  Limits limits_;
  std::string problem_;
  std::size_t values_ = 0;
  std::size_t wide_objects_ = 0;
  std::vector<std::size_t> keys_;  // For each level.
};

// The library's own would round a big integer, copy a whole object each time that it grows, and
// could not be cancelled. It reads only text that has passed the check.
class TreeBuilder : public nlohmann::json_sax<Value> {
 public:
  static Value build(std::string_view text, Fractions fractions) {
    TreeBuilder builder;
    builder.fractions_ = fractions;
    Value::sax_parse(text, &builder);
    return std::move(builder.values_.at(0));
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& text) override {
    const bool is_integer = text.find_first_of(".eE") == string_t::npos;
    if (!is_integer && fractions_ == Fractions::kAsDoubles) return add(value);
    return add(Value::binary({text.begin(), text.end()}));
  }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool key(string_t& name) override { return add(name); }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_array() override {
    const auto first = values_.begin() + starts_.back();
    return leave(Value::array_t(std::move_iterator(first), std::move_iterator(values_.end())));
  }
  bool end_object() override {
    Value::object_t members;
    members.reserve((std::ssize(values_) - starts_.back()) / 2);
    for (auto name = values_.begin() + starts_.back(); name != values_.end(); name += 2) {
      work::check();
      members[name->get_ref<const string_t&>()] = std::move(name[1]);
    }
    return leave(std::move(members));
  }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Value::exception& /*error*/) override {
    return false;
  }

 private:
  bool add(Value value) {
    work::check();
    values_.push_back(std::move(value));
    return true;
  }
  bool enter() {
    starts_.push_back(std::ssize(values_));
    return true;
  }
  bool leave(Value container) {
    values_.resize(starts_.back());
    starts_.pop_back();
    return add(std::move(container));
  }

  Fractions fractions_ = Fractions::kAsDoubles;
  std::vector<Value> values_;           // The keys and members of the containers that are open.
  std::vector<std::ptrdiff_t> starts_;  // Of each of those containers.
};

bool has_spelled_number(const Value& value) {
  if (!value.is_structured()) return is_spelled_number(value);
  return std::any_of(value.begin(), value.end(), has_spelled_number);
}

std::string dump(const Value& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Value::error_handler_t::replace);
}

void write_with_spelled_numbers(const Value& value, std::string& text) {
  if (is_spelled_number(value)) {
    text.append(value.get_binary().begin(), value.get_binary().end());
  } else if (value.is_structured()) {
    text += value.is_array() ? '[' : '{';
    for (auto member = value.begin(); member != value.end(); ++member) {
      if (member != value.begin()) text += ',';
      if (value.is_object()) text += dump(member.key()) + ':';
      write_with_spelled_numbers(*member, text);
    }
    text += value.is_array() ? ']' : '}';
  } else {
    text += dump(value);
  }
}

}  // namespace

void check(std::string_view text, const Limits& limits) {
  LimitCheck reader(limits);
  if (!Value::sax_parse(text, &reader)) throw Error(reader.problem());
}

Value parse(std::string_view text, const Limits& limits) {
  check(text, limits);
  return TreeBuilder::build(text, Fractions::kAsDoubles);
}

Value parse_embedded(std::string_view text, Fractions fractions) {
  LimitCheck reader(kEmbeddedLimits);
  // The parser takes a NUL for the end, and would ignore what follows it.
  const bool fits = text.find('\0') == std::string_view::npos && Value::sax_parse(text, &reader);
  return fits ? TreeBuilder::build(text, fractions) : Value(Value::value_t::discarded);
}

bool is_spelled_number(const Value& value) {
  return value.is_binary();
}

std::string to_text(const Value& value) {
  if (!has_spelled_number(value)) return dump(value);
  std::string text;
  write_with_spelled_numbers(value, text);
  return text;
}

Shared share(Value value) {
  return std::make_shared<const Value>(std::move(value));
}

}  // namespace diemux::json
