#pragma once

// Small questions about text that is still arriving.

#include <algorithm>
#include <string>
#include <string_view>

namespace diemux::chat {

inline constexpr std::string_view kSpaces = " \t\r\n";

inline bool is_space(char byte) {
  return kSpaces.find(byte) != std::string_view::npos;
}

inline std::string without_spaces(std::string text) {
  std::erase_if(text, is_space);
  return text;
}

inline std::string_view trim_left(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSpaces), text.size()));
}

inline std::string_view trim_right(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

// Some templates print earlier calls as Python does, and the model follows suit.
inline std::string_view as_json_word(std::string_view word) {
  return word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
}

// Whether `text` starts with `marker`, or would with more text.
inline bool may_start_with(std::string_view text, std::string_view marker) {
  return text.starts_with(marker) || marker.starts_with(text);
}

// The size of the longest end of `text` that is an unfinished `marker`.
inline std::size_t unfinished_size(std::string_view text, std::string_view marker) {
  std::size_t size = std::min(text.size(), marker.size() - 1);
  while (!text.ends_with(marker.substr(0, size))) --size;
  return size;
}

}  // namespace diemux::chat
