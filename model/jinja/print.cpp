#include "model/jinja/print.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <cmath>

namespace diemux::jinja {
namespace {

using Kind = Value::Kind;

// fmt, like Python, writes the shortest digits that read back, with an exponent from 1e16 up.
std::string float_digits(double real) {
  std::string digits = fmt::format("{}", real);
  if (digits.find_first_not_of("-0123456789") == std::string::npos) digits += ".0";
  return digits;
}

// `escape` gives a character's replacement, or nothing.
template <typename Escape>
void write_quoted(const Text& text, std::string_view quote, Text& out, Escape escape) {
  out.append(quote);
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text.bytes(), at);
    std::string escaped;
    if (code == '\\' || code == static_cast<char32_t>(quote[0])) {
      escaped = "\\" + to_utf8(code);
    } else if (code == '\n' || code == '\r' || code == '\t') {
      escaped = code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else if (code < ' ' || code > '~') {
      escaped = escape(code);
    }
    if (!escaped.empty()) {
      out.append(text, copied, at - copied);
      out.append(escaped, text.origin(at));
      copied = at + size;
    }
    at += size;
  }
  out.append(text, copied);
  out.append(quote);
}

std::string python_escape(std::uint32_t code) {
  // Separators and "other" characters are the ones that Python does not print.
  const char group = utf8proc_category_string(code)[0];
  if (group != 'Z' && group != 'C') return {};
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(std::uint32_t code, bool ascii_only) {
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code >= ' ' && !ascii_only) return {};
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

// As repr().
void represent(const Value& value, Text& out) {
  if (!value.is_defined()) return out.append("Undefined");
  if (!value.is(Kind::kString)) return print(value, out);
  const std::string& bytes = value.text().bytes();
  const bool double_quotes =
      bytes.find('\'') != std::string::npos && bytes.find('"') == std::string::npos;
  write_quoted(value.text(), double_quotes ? "\"" : "'", out, python_escape);
}

void print_items(const Value& value, Text& out) {
  const List& items = value.items();
  out.append(value.is(Kind::kList) ? "[" : "(");
  for (const Value& item : items) {
    if (&item != items.data()) out.append(", ");
    represent(item, out);
  }
  out.append(value.is(Kind::kList) ? "]" : items.size() == 1 ? ",)" : ")");
}

void print_entries(const Dict& entries, Text& out) {
  out.append("{");
  for (const auto& entry : entries) {
    if (&entry != entries.data()) out.append(", ");
    represent(entry.first, out);
    out.append(": ");
    represent(entry.second, out);
  }
  out.append("}");
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void write(const Value& value) {
    if (value.is(Kind::kString)) {
      write_quoted(value.text(), "\"", out_,
                   [this](char32_t code) { return json_escape(code, style_.ascii_only); });
    } else if (value.is_array()) {
      write_members("[", value.items(), "]", [this](const Value& item) { write(item); });
    } else if (value.is(Kind::kDict)) {
      write_object(value.entries());
    } else {
      out_.append(scalar(value));
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::kNone)) return "null";
    if (value.is(Kind::kBool)) return value.is_true() ? "true" : "false";
    if (!value.is_number()) value.reject("a value that JSON can hold");
    if (std::isnan(value.real())) return "NaN";
    if (std::isinf(value.real())) return value.real() < 0 ? "-Infinity" : "Infinity";
    return to_text(value).bytes();
  }

  void write_object(Dict entries) {
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](const auto& a, const auto& b) { return a.first < b.first; });
    }
    write_members("{", entries, "}", [this](const auto& entry) {
      write(entry.first.is(Kind::kString) ? entry.first : Value(Text(scalar(entry.first))));
      out_.append(style_.key_separator);
      write(entry.second);
    });
  }

  template <typename Members, typename Write>
  void write_members(const char* open, const Members& members, const char* close, Write write_one) {
    out_.append(open);
    ++depth_;
    for (const auto& member : members) {
      if (&member != members.data()) out_.append(style_.item_separator);
      start_line();
      write_one(member);
    }
    --depth_;
    if (!members.empty()) start_line();
    out_.append(close);
  }

  void start_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (std::size_t level = 0; level < depth_; ++level) out_.append(*style_.indent);
  }

  const JsonStyle& style_;
  Text& out_;
  std::size_t depth_ = 0;
};

}  // namespace

void print(const Value& value, Text& out) {
  switch (value.kind()) {
    case Kind::kUndefined:
      return;
    case Kind::kNone:
      return out.append("None");
    case Kind::kBool:
      return out.append(value.is_true() ? "True" : "False");
    case Kind::kInteger:
      return out.append(value.is_big() ? std::string(value.name())
                                       : std::to_string(value.integer()));
    case Kind::kFloat:
      return out.append(float_digits(value.real()));
    case Kind::kString:
      return out.append(value.text());
    case Kind::kList:
    case Kind::kTuple:
      return print_items(value, out);
    case Kind::kDict:
      return print_entries(value.entries(), out);
    default:
      value.reject("a value that can be printed");
  }
}

Text to_text(const Value& value) {
  Text text;
  print(value, text);
  return text;
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text text;
  JsonWriter(style, text).write(value);
  return text;
}

}  // namespace diemux::jinja
