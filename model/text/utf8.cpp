#include "model/text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace diemux::text {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

struct Sequence {
  enum { kWhole, kCutShort, kBroken } state;
  std::size_t size;
};

// The longest start of `bytes` that could begin a character, or one byte.
Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {Sequence::kWhole, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Sequence::kBroken, 1};
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  const unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (std::size_t i = 1; i < size; ++i) {
    if (i == bytes.size()) return {Sequence::kCutShort, i};
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (i == 1 ? byte < low || byte > high : (byte & 0xC0) != 0x80) return {Sequence::kBroken, i};
  }
  return {Sequence::kWhole, size};
}

std::vector<utf8proc_int32_t> decompose(std::u32string_view text) {
  std::vector<utf8proc_int32_t> codes;
  for (const char32_t character : text) {
    const auto code = static_cast<utf8proc_int32_t>(character);
    utf8proc_int32_t parts[4];  // Unicode promises that none is longer.
    const auto count = utf8proc_decompose_char(code, parts, 4, UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts, parts + count);
  }
  return codes;
}

// utf8proc's own ordering takes quadratic time in a long run of marks.
void order_marks(std::vector<utf8proc_int32_t>& codes) {
  const auto rank = [](auto code) { return utf8proc_get_property(code)->combining_class; };
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::find_if(run + 1, codes.end(), [&](auto code) { return rank(code) == 0; });
    if (end - run > 1)
      std::stable_sort(run, end, [&](auto a, auto b) { return rank(a) < rank(b); });
    run = end;
  }
}

std::string compose(std::string_view text) {
  std::vector<utf8proc_int32_t> codes = decompose(to_codes(text));
  order_marks(codes);
  codes.push_back(0);  // Room for the terminator that utf8proc writes.
  const auto size =
      utf8proc_reencode(codes.data(), codes.size() - 1,
                        static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
  return std::string(reinterpret_cast<const char*>(codes.data()), size);
}

}  // namespace

std::size_t find_invalid_utf8(std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size();) {
    const Sequence sequence = first_sequence(bytes.substr(at));
    if (sequence.state != Sequence::kWhole) return at;
    at += sequence.size;
  }
  return std::string_view::npos;
}

std::string valid_utf8(std::string_view bytes) {
  Utf8Assembler assembler;
  const std::string text = assembler.feed(bytes);
  return text + assembler.finish();
}

std::string Utf8Assembler::feed(std::string_view bytes) {
  held_ += bytes;
  std::string text;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const Sequence sequence = first_sequence(rest);
    if (sequence.state == Sequence::kCutShort) break;
    text += sequence.state == Sequence::kWhole ? rest.substr(0, sequence.size) : kReplacement;
    rest.remove_prefix(sequence.size);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

std::string Utf8Assembler::finish() {
  return std::string(std::exchange(held_, {}).empty() ? "" : kReplacement);
}

std::string to_nfc(std::string_view text) {
  // Nothing below U+0300, whose first byte is 0xCC, changes.
  if (std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0xCC; })) {
    return std::string(text);
  }
  // utf8proc 2.8 loses this vowel after a Hangul syllable. Nothing composes with it.
  constexpr std::string_view kLostVowel = "\u11A7";
  std::string result;
  while (!text.empty()) {
    const std::size_t size = std::min(text.find(kLostVowel, 1), text.size());
    result += compose(text.substr(0, size));
    text.remove_prefix(size);
  }
  return result;
}

std::u32string to_codes(std::string_view text) {
  std::u32string codes;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                       text.size(), &code);
    codes += size > 0 ? static_cast<char32_t>(code) : U'\uFFFD';
    text.remove_prefix(size > 0 ? size : 1);
  }
  return codes;
}

std::u32string to_nfd(std::u32string_view text) {
  std::vector<utf8proc_int32_t> codes = decompose(text);
  order_marks(codes);
  return {codes.begin(), codes.end()};
}

}  // namespace diemux::text
