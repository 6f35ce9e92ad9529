#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace diemux::text {

// The offset of the first byte that does not begin a whole character, or npos.
std::size_t find_invalid_utf8(std::string_view bytes);

// Puts U+FFFD in place of each broken character, as Python and browsers do.
std::string valid_utf8(std::string_view bytes);

// The same, for bytes that arrive in pieces.
class Utf8Assembler {
 public:
  // Holds back a last character that may yet be completed.
  std::string feed(std::string_view bytes);
  std::string finish();

 private:
  std::string held_;
};

// Unicode's normal form C, of valid UTF-8.
std::string to_nfc(std::string_view text);

// A byte that is not UTF-8 reads as U+FFFD.
std::u32string to_codes(std::string_view text);
// Unicode's normal form D.
std::u32string to_nfd(std::u32string_view text);

}  // namespace diemux::text
