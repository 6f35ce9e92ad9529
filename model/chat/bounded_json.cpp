#include "model/chat/bounded_json.h"

#include <nlohmann/json.hpp>

namespace diemux::chat {

nlohmann::ordered_json parse_bounded_json(std::string_view text) {
  using Json = nlohmann::ordered_json;
  int depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      at += c == '\\';
    } else {
      depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    }
    // The parser takes a NUL for the end, and would ignore what follows it.
    if (depth > kMaxJsonDepth || c == '\0') return Json(Json::value_t::discarded);
  }
  return Json::parse(text, nullptr, false);
}

}  // namespace diemux::chat
