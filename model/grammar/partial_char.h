#pragma once

#include <cstdint>
#include <optional>

#include "model/grammar/char_set.h"

namespace diemux::grammar {

// A character of which only some bytes have come: of its UTF-8, or of its escape in JSON.
struct PartialChar {
  enum class Form : std::uint8_t {
    kNone,
    kUtf8,
    kKnown,  // UTF-8 whose remaining bytes make no difference.
    kBackslash,
    kHex,
    kBeforeSecondBackslash,  // These three are for the second half of a surrogate pair.
    kBeforeSecondU,
    kSecondHex,
  };

  // False for a byte that cannot come next. Sets `whole` if it completes a character, unless that
  // was kKnown.
  bool feed(std::uint8_t byte, bool is_json, std::optional<char32_t>& whole);
  bool is_open() const { return form != Form::kNone; }
  // What it can still become.
  CharSet candidates() const;
  // Makes it kKnown, if it is UTF-8 that any continuation bytes would complete.
  bool forget();

  auto operator<=>(const PartialChar&) const = default;

  Form form = Form::kNone;
  std::uint8_t left = 0;  // Bytes, or hexadecimal digits.
  std::uint8_t size = 0;  // Of the UTF-8.
  char32_t bits = 0;
};

}  // namespace diemux::grammar
