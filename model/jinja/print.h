#pragma once

// Values as text, the way Python writes them. Each byte keeps its origin.

#include <optional>

#include "model/jinja/value.h"

namespace diemux::jinja {

// As str(), but an undefined value is empty.
void print(const Value& value, Text& out);
Text to_text(const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  bool ascii_only = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
};

Text to_json(const Value& value, const JsonStyle& style);

}  // namespace diemux::jinja
