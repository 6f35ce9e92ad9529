#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace diemux::grammar {

inline constexpr char32_t kLastChar = 0x10FFFF;

struct CharRange {
  char32_t first;
  char32_t last;
};

// A set of Unicode's characters. It never holds a surrogate, which is none.
class CharSet {
 public:
  CharSet() = default;
  CharSet(std::initializer_list<CharRange> ranges) : CharSet(std::vector(ranges)) {}
  explicit CharSet(std::vector<CharRange> ranges);

  static CharSet all() { return {{0, kLastChar}}; }
  // A general category, by its short name: "Lu", or "L" for all that begin so.
  static std::optional<CharSet> of_category(std::string_view name);

  bool empty() const { return ranges_.empty(); }
  bool contains(char32_t character) const;
  // Ascending, and apart.
  const std::vector<CharRange>& ranges() const { return ranges_; }
  // Appends each character of `range` that differs from the one before it, in being a member.
  void add_edges(CharRange range, std::u32string& edges) const;

  CharSet operator~() const;
  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }

 private:
  std::vector<CharRange> ranges_;
};

// Of valid UTF-8.
std::u32string decode(std::string_view text);

}  // namespace diemux::grammar
