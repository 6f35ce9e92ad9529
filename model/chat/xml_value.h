#pragma once

// Finds where a value of the XML form ends. Values are not escaped, so one may quote any tag.

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "model/chat/tags.h"

namespace diemux::chat {

struct ValueEnd {
  enum class Kind {
    kClosed,
    kClosedMidLine,  // Though the value began on a line of its own, so the tag may be a quotation.
    kUnclosed,       // Another of the call's tags has come first.
    kLost,           // The reply has ended, or the tags that the value quotes are out of order.
  };

  Kind kind;
  std::size_t value_end;
  std::size_t next;  // Where the call goes on.
};

class ValueScanner {
 public:
  ValueScanner(std::size_t begin, bool is_enforced)
      : begin_(begin), at_(begin), is_enforced_(is_enforced) {}

  // As CallReader::read().
  std::optional<ValueEnd> scan(std::string_view text, bool has_ended);
  std::size_t begin() const { return begin_; }
  bool quotes_tags() const { return quotes_tags_; }

 private:
  enum class Role { kQuoted, kUnsure, kMarkup, kDisorder };

  std::optional<ValueEnd> scan_enforced(std::string_view text, bool has_ended);
  bool stands_out(std::string_view text, const Tag& tag) const;
  Role role_of(std::string_view text, const Tag& tag, bool has_ended);
  Role role_in_example(std::string_view text, const Tag& tag);
  Role role_of_parameter_close(std::string_view text, const Tag& tag, bool has_ended);
  void note_mention(std::string_view rest);

  std::size_t begin_;
  std::size_t at_;
  bool is_enforced_;
  bool quotes_tags_ = false;
  bool has_open_quotation_ = false;  // Of a parameter, in the middle of a line.
  std::vector<Tag::Kind> example_;   // The closing tags that a quoted call still needs.
  // Such as <parameter name="a">, which other XML has, and which its own closing tag may follow.
  std::size_t open_parameters_ = 0;
  std::size_t open_functions_ = 0;
};

}  // namespace diemux::chat
