#include "model/grammar/char_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <map>

namespace diemux::grammar {
namespace {

constexpr CharRange kSurrogates{0xD800, 0xDFFF};

std::map<std::string, std::vector<CharRange>> read_categories() {
  std::map<std::string, std::vector<CharRange>> categories;
  const auto category = [](char32_t c) { return utf8proc_category_string(static_cast<int>(c)); };
  for (char32_t first = 0, next = 1; first <= kLastChar; first = next++) {
    while (next <= kLastChar && category(next) == category(first)) ++next;
    categories[category(first)].push_back({first, next - 1});
  }
  return categories;
}

}  // namespace

CharSet::CharSet(std::vector<CharRange> ranges) {
  std::ranges::sort(ranges, {}, &CharRange::first);
  std::vector<CharRange> merged;
  for (const CharRange& range : ranges) {
    if (merged.empty() || range.first > merged.back().last + 1) merged.push_back(range);
    merged.back().last = std::max(merged.back().last, range.last);
  }
  const auto keep = [this](char32_t first, char32_t last) {
    if (first <= last) ranges_.push_back({first, last});
  };
  for (const CharRange& range : merged) {
    keep(range.first, std::min<char32_t>(range.last, kSurrogates.first - 1));
    keep(std::max<char32_t>(range.first, kSurrogates.last + 1), std::min(range.last, kLastChar));
  }
}

std::optional<CharSet> CharSet::of_category(std::string_view name) {
  static const auto kCategories = read_categories();
  std::vector<CharRange> ranges;
  for (const auto& [category, members] : kCategories) {
    if (category.starts_with(name)) ranges.insert(ranges.end(), members.begin(), members.end());
  }
  if (name.empty() || ranges.empty()) return std::nullopt;
  return CharSet(std::move(ranges));
}

bool CharSet::contains(char32_t character) const {
  const auto found = std::ranges::lower_bound(ranges_, character, {}, &CharRange::last);
  return found != ranges_.end() && found->first <= character;
}

void CharSet::add_edges(CharRange range, std::u32string& edges) const {
  for (auto own = std::ranges::lower_bound(ranges_, range.first, {}, &CharRange::last);
       own != ranges_.end() && own->first <= range.last; ++own) {
    if (own->first > range.first) edges += own->first;
    if (own->last < range.last) edges += own->last + 1;
  }
}

CharSet CharSet::operator~() const {
  std::vector<CharRange> gaps;
  char32_t next = 0;
  for (const CharRange& range : ranges_) {
    if (range.first > next) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastChar) gaps.push_back({next, kLastChar});
  return CharSet(std::move(gaps));
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<CharRange> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

std::u32string decode(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    utf8proc_int32_t character = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                       std::ssize(text), &character);
    characters += static_cast<char32_t>(character);
    text.remove_prefix(std::max<utf8proc_ssize_t>(size, 1));
  }
  return characters;
}

}  // namespace diemux::grammar
