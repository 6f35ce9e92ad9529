#include "model/jinja/text.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "model/jinja/limits.h"

namespace diemux::jinja {
namespace {

constexpr std::size_t kNone = std::string::npos;
constexpr std::size_t kMaxParts = 1 << 20;
constexpr std::size_t kMaxStripBytes = 256;  // They are searched once for each character.

bool is_line_break(char32_t c) {
  return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
         c == 0x2029;
}

bool is_space(char32_t c) {
  return is_line_break(c) || c == '\t' || c == 0x1F || utf8proc_category(c) == UTF8PROC_CATEGORY_ZS;
}

std::size_t previous_character(std::string_view bytes, std::size_t offset) {
  do {
    --offset;
  } while (offset > 0 && (bytes[offset] & 0xC0) == 0x80);
  return offset;
}

// The first offset, from `offset` on, of a character that passes the test; or the end.
template <typename Test>
std::size_t find_character(std::string_view bytes, std::size_t offset, Test test) {
  while (offset < bytes.size()) {
    const Character character = character_at(bytes, offset);
    if (test(character.code)) break;
    offset += character.size;
  }
  return offset;
}

void add_part(std::vector<Text>& parts, const Text& text, std::size_t begin, std::size_t end) {
  if (parts.size() == kMaxParts) throw Error("a string splits into too many parts");
  parts.push_back(text.part(begin, end - begin));
}

}  // namespace

bool Text::all_from_template(std::size_t offset, std::size_t size) const {
  return std::string_view(origins_).substr(offset, size).find(static_cast<char>(Origin::kClient)) ==
         kNone;
}

void Text::check_room(std::size_t more) const {
  if (size() + more > kMaxTextBytes) {
    throw Error(fmt::format("a string grows beyond {} MiB", kMaxTextBytes >> 20));
  }
}

void Text::append(std::string_view bytes, Origin origin) {
  check_room(bytes.size());
  bytes_ += bytes;
  origins_.append(bytes.size(), static_cast<char>(origin));
}

void Text::append(const Text& other, std::size_t offset, std::size_t size) {
  size = std::min(size, other.size() - offset);
  check_room(size);
  bytes_.append(other.bytes_, offset, size);
  origins_.append(other.origins_, offset, size);
}

Text Text::part(std::size_t offset, std::size_t size) const {
  Text result;
  result.append(*this, offset, size);
  return result;
}

Character character_at(std::string_view bytes, std::size_t offset) {
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&bytes[offset]),
                                     bytes.size() - offset, &code);
  if (size <= 0) return {0xFFFD, 1};
  return {static_cast<char32_t>(code), static_cast<std::size_t>(size)};
}

std::string to_utf8(char32_t code) {
  utf8proc_uint8_t bytes[4];
  return std::string(bytes, bytes + utf8proc_encode_char(code, bytes));
}

std::vector<std::uint32_t> character_offsets(std::string_view bytes) {
  std::vector<std::uint32_t> offsets;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    if (at == 0 || (bytes[at] & 0xC0) != 0x80) offsets.push_back(at);
  }
  offsets.push_back(bytes.size());
  return offsets;
}

std::string_view strip(std::string_view bytes, Side side, const std::string* characters) {
  if (characters != nullptr && characters->size() > kMaxStripBytes) {
    throw Error(fmt::format("the characters to strip are over {} bytes", kMaxStripBytes));
  }
  const auto stays = [characters](char32_t c) {
    return characters != nullptr ? characters->find(to_utf8(c)) == kNone : !is_space(c);
  };
  if (side != Side::kRight) bytes.remove_prefix(find_character(bytes, 0, stays));
  while (side != Side::kLeft && !bytes.empty()) {
    const std::size_t last = previous_character(bytes, bytes.size());
    if (stays(character_at(bytes, last).code)) break;
    bytes = bytes.substr(0, last);
  }
  return bytes;
}

Text strip(const Text& text, Side side, const std::string* characters) {
  const std::string_view kept = strip(text.bytes(), side, characters);
  return text.part(kept.data() - text.bytes().data(), kept.size());
}

std::size_t find(std::string_view bytes, std::string_view wanted, std::size_t from) {
  const void* found =
      memmem(bytes.data() + from, bytes.size() - from, wanted.data(), wanted.size());
  return found == nullptr ? kNone : static_cast<const char*>(found) - bytes.data();
}

std::vector<Text> split(const Text& text, std::string_view separator, std::int64_t limit) {
  if (separator.empty()) throw Error("cannot split at an empty string");
  std::vector<Text> parts;
  std::size_t begin = 0;
  for (; limit != 0; limit -= limit > 0) {
    const std::size_t end = find(text.bytes(), separator, begin);
    if (end == kNone) break;
    add_part(parts, text, begin, end);
    begin = end + separator.size();
  }
  add_part(parts, text, begin, text.size());
  return parts;
}

std::vector<Text> split_from_right(const Text& text, std::string_view separator,
                                   std::int64_t limit) {
  const std::string backward(text.bytes().rbegin(), text.bytes().rend());
  std::vector<Text> parts =
      split(Text(backward), std::string(separator.rbegin(), separator.rend()), limit);
  std::reverse(parts.begin(), parts.end());
  std::size_t begin = 0;
  for (Text& part : parts) {
    part = text.part(begin, part.size());
    begin += part.size() + separator.size();
  }
  return parts;
}

std::vector<Text> split_at_spaces(const Text& text, std::int64_t limit) {
  std::vector<Text> parts;
  for (std::size_t end = 0;; limit -= limit > 0) {
    const std::size_t begin =
        find_character(text.bytes(), end, [](char32_t c) { return !is_space(c); });
    if (begin == text.size()) return parts;
    end = limit == 0 ? text.size() : find_character(text.bytes(), begin, is_space);
    add_part(parts, text, begin, end);
  }
}

std::vector<Text> split_lines(const Text& text) {
  const std::string& bytes = text.bytes();
  std::vector<Text> lines;
  for (std::size_t begin = 0; begin < bytes.size();) {
    const std::size_t end = find_character(bytes, begin, is_line_break);
    add_part(lines, text, begin, end);
    if (end == bytes.size()) break;
    begin = end + (bytes.compare(end, 2, "\r\n") == 0 ? 2 : character_at(bytes, end).size);
  }
  return lines;
}

Text replace(const Text& text, std::string_view old, const Text& replacement, std::int64_t limit) {
  Text result;
  std::size_t copied = 0;
  for (std::size_t from = 0; limit != 0 && from <= text.size(); limit -= limit > 0) {
    const std::size_t found = find(text.bytes(), old, from);
    if (found == kNone) break;
    result.append(text, copied, found - copied);
    result.append(replacement);
    copied = from = found + old.size();
    // The empty string is found once before each character, and at the end.
    if (old.empty()) from += from < text.size() ? character_at(text.bytes(), from).size : 1;
  }
  result.append(text, copied);
  return result;
}

Text change_case(const Text& text, Case wanted) {
  Text result;
  bool in_word = false;
  for (std::size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text.bytes(), at);
    const bool upper = wanted == Case::kUpper || (wanted == Case::kCapitalized && at == 0) ||
                       (wanted == Case::kTitle && !in_word);
    if (upper && code == U'ß') {
      result.append(wanted == Case::kUpper ? "SS" : "Ss", text.origin(at));
    } else {
      result.append(to_utf8(upper ? utf8proc_toupper(code) : utf8proc_tolower(code)),
                    text.origin(at));
    }
    in_word = utf8proc_toupper(code) != utf8proc_tolower(code);
    at += size;
  }
  return result;
}

}  // namespace diemux::jinja
