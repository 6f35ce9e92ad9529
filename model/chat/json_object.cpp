#include "model/chat/json_object.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "model/chat/marks.h"
#include "model/json/json.h"

namespace diemux::chat {

bool ObjectScanner::scan(std::string_view text) {
  for (; !is_closed_ && end_ < text.size(); ++end_) {
    const char byte = text[end_];
    if (byte == kMarkByte || byte == (is_in_string_ ? '\n' : '<')) return true;
    const bool is_escaped = std::exchange(is_after_backslash_, false);
    if (is_in_string_) is_after_backslash_ = byte == '\\' && !is_escaped;
    if (byte == '"' && !is_escaped) is_in_string_ = !is_in_string_;
    if (!is_in_string_ && byte == '{') ++depth_;
    if (!is_in_string_ && byte == '}') is_closed_ = --depth_ == 0;
  }
  return is_closed_;
}

std::optional<std::string> json_arguments(std::string_view text) {
  const json::Value arguments = json::parse_embedded(text, json::Fractions::kAsWritten);
  return arguments.is_object() ? std::optional(json::to_text(arguments)) : std::nullopt;
}

}  // namespace diemux::chat
