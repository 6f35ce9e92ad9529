#pragma once

// Looks a little way into text that is still arriving. Once an answer could change with more text,
// the cursor is unsure, and its user drops what it has learnt and waits.

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "model/chat/scanning.h"

namespace diemux::chat {

class Cursor {
 public:
  Cursor(std::string_view text, std::size_t at, bool has_ended)
      : text_(text), at_(at), has_ended_(has_ended) {}

  std::size_t at() const { return at_; }
  bool is_unsure() const { return is_unsure_; }

  // White space may come before what these look for. It is passed only with something taken.
  bool sees(std::string_view wanted) {
    const std::string_view next = trim_left(rest());
    if (next.size() < wanted.size() && wanted.starts_with(next)) doubt();
    return next.starts_with(wanted);
  }

  bool sees_end() {
    if (!trim_left(rest()).empty()) return false;
    doubt();
    return true;
  }

  bool take(std::string_view wanted) {
    if (!sees(wanted)) return false;
    skip_spaces();
    at_ += wanted.size();
    return true;
  }

  std::size_t take_all(std::string_view wanted) {
    std::size_t count = 0;
    while (take(wanted)) ++count;
    return count;
  }

  void skip_spaces() { at_ = text_.size() - trim_left(rest()).size(); }

  // Up to one of `ends`, and no further than any name goes.
  std::string_view take_until(std::string_view ends) {
    const std::string_view window = rest().substr(0, kMaxNameBytes);
    const std::string_view taken = window.substr(0, window.find_first_of(ends));
    if (taken.size() == rest().size()) doubt();
    at_ += taken.size();
    return taken;
  }

  // Of a tool.
  std::string_view take_name() {
    skip_spaces();
    return take_until(" \t\r\n<{\xFF");
  }

 private:
  static constexpr std::size_t kMaxNameBytes = 1024;

  std::string_view rest() const { return text_.substr(at_); }
  void doubt() { is_unsure_ = !has_ended_; }

  std::string_view text_;
  std::size_t at_;
  bool has_ended_;
  bool is_unsure_ = false;
};

}  // namespace diemux::chat
