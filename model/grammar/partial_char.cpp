#include "model/grammar/partial_char.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>

namespace diemux::grammar {
namespace {

using Form = PartialChar::Form;

constexpr CharRange kHighHalves{0xD800, 0xDBFF};
constexpr CharRange kLowHalves{0xDC00, 0xDFFF};
// By the size of the UTF-8. Anything less has a shorter form.
constexpr std::array<char32_t, 5> kLeastChar = {0, 0, 0x80, 0x800, 0x10000};

CharRange with_unknown_bits(char32_t bits, unsigned count) {
  return {bits << count, (bits << count) + (1U << count) - 1};
}

CharRange within(CharRange range, CharRange limits) {
  return {std::max(range.first, limits.first), std::min(range.last, limits.last)};
}

CharRange paired(CharRange high, CharRange low) {
  const auto join = [](char32_t first, char32_t second) -> char32_t {
    return 0x10000 + ((first & 0x3FF) << 10 | (second & 0x3FF));
  };
  if (high.first > high.last || low.first > low.last) return kHighHalves;  // Holds no character.
  return {join(high.first, low.first), join(high.last, low.last)};
}

bool begin(PartialChar& partial, std::uint8_t byte, bool is_json, std::optional<char32_t>& whole) {
  const auto size = static_cast<std::uint8_t>(std::countl_one(byte));
  if (is_json && byte == '\\') {
    partial.form = Form::kBackslash;
  } else if (size == 0) {
    whole = byte;
  } else {
    partial = {Form::kUtf8, static_cast<std::uint8_t>(size - 1), size, byte & (0x7FU >> size)};
  }
  return size != 1 && size <= 4 && !(is_json && (byte < ' ' || byte == '"'));
}

bool end_escape(PartialChar& partial, std::uint8_t byte, std::optional<char32_t>& whole) {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  partial = byte == 'u' ? PartialChar{Form::kHex, 4} : PartialChar{};
  const std::size_t at = kLetters.find(static_cast<char>(byte));
  if (at != kLetters.npos) whole = kMeanings[at];
  return byte == 'u' || whole;
}

}  // namespace

bool PartialChar::feed(std::uint8_t byte, bool is_json, std::optional<char32_t>& whole) {
  switch (form) {
    case Form::kNone:
      return begin(*this, byte, is_json, whole);
    case Form::kBackslash:
      return end_escape(*this, byte, whole);
    case Form::kBeforeSecondBackslash:
      form = Form::kBeforeSecondU;
      return byte == '\\';
    case Form::kBeforeSecondU:
      form = Form::kSecondHex;
      left = 4;
      return byte == 'u';
    case Form::kKnown:
      if (--left == 0) *this = {};
      return byte >> 6 == 2;
    case Form::kUtf8:
      if (byte >> 6 != 2) return false;
      bits = bits << 6 | (byte & 0x3F);
      break;
    case Form::kHex:
    case Form::kSecondHex:
      if (std::isxdigit(byte) == 0) return false;
      bits = bits << 4 | (byte <= '9' ? byte - '0' : (byte | 0x20) - 'a' + 10);
      break;
  }
  if (--left > 0) return true;
  if (form == Form::kHex && bits >= kHighHalves.first && bits <= kHighHalves.last) {
    form = Form::kBeforeSecondBackslash;
    return true;
  }
  const CharSet character = candidates();
  if (character.empty()) return false;
  whole = character.ranges()[0].first;
  *this = {};
  return true;
}

CharSet PartialChar::candidates() const {
  if (form == Form::kBackslash) return CharSet::all();
  if (form == Form::kUtf8) {
    const CharRange range =
        within(with_unknown_bits(bits, 6 * left), {kLeastChar.at(size), kLastChar});
    return range.first <= range.last ? CharSet{range} : CharSet();
  }
  const CharRange units = with_unknown_bits(bits, 4 * left);
  if (form == Form::kHex) return {units, paired(within(units, kHighHalves), kLowHalves)};
  if (form != Form::kSecondHex) return {paired(units, kLowHalves)};
  const char32_t high = units.first >> 16;
  return {paired({high, high}, within({units.first & 0xFFFF, units.last & 0xFFFF}, kLowHalves))};
}

bool PartialChar::forget() {
  if (form != Form::kUtf8) return false;
  const CharRange all = with_unknown_bits(bits, 6 * left);
  const CharSet valid = candidates();
  if (valid.empty() || valid.ranges()[0].first != all.first || valid.ranges()[0].last != all.last) {
    return false;
  }
  *this = {Form::kKnown, left};
  return true;
}

}  // namespace diemux::grammar
