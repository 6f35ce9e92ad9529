#pragma once

// The JSON object of a call, in text that is still arriving.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace diemux::chat {

class ObjectScanner {
 public:
  // `begin` is at the opening brace.
  explicit ObjectScanner(std::size_t begin) : begin_(begin), end_(begin) {}

  // Stops after the object, or at what no JSON has: so a broken call does not swallow the next.
  // False if the text has run out first.
  bool scan(std::string_view text);
  bool is_closed() const { return is_closed_; }
  std::size_t end() const { return end_; }
  std::string_view object_in(std::string_view text) const {
    return text.substr(begin_, end_ - begin_);
  }

 private:
  std::size_t begin_;
  std::size_t end_;
  std::size_t depth_ = 0;
  bool is_in_string_ = false;
  bool is_after_backslash_ = false;
  bool is_closed_ = false;
};

// After a brace too many, what follows is the rest of the arguments.
inline bool continues_json(char next) {
  return std::string_view(",:]}\"").find(next) != std::string_view::npos;
}

// As a ToolCall has them. None unless the text is an object.
std::optional<std::string> json_arguments(std::string_view text);

}  // namespace diemux::chat
