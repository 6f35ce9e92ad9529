#include "model/grammar/text_cursor.h"

#include <algorithm>

namespace diemux::grammar {
namespace {

constexpr char32_t kSeparator = UINT32_MAX;

}  // namespace

template <typename Visit>
void TextGuide::for_each_pattern(const TextCursor& cursor, Visit visit) const {
  if (rule_ == nullptr) return;
  std::u32string_view rest = cursor.places;
  const auto take = [&rest] {
    const std::u32string_view places = rest.substr(0, rest.find(kSeparator));
    rest.remove_prefix(std::min(places.size() + 1, rest.size()));
    return places;
  };
  for (const SharedPattern& pattern : rule_->patterns) visit(*pattern, take(), 0U);
  for (std::size_t i = 0; i < watched_.size(); ++i) visit(*watched_[i], take(), 1U << i);
}

std::uint32_t TextGuide::first_from(const TextCursor& cursor, char32_t character) const {
  const auto is_before = [&](const std::u32string& name) {
    return name.size() == cursor.length || name[cursor.length] < character;
  };
  return std::partition_point(names_.begin() + cursor.first_name, names_.begin() + cursor.end_name,
                              is_before) -
         names_.begin();
}

TextCursor TextGuide::start() const {
  TextCursor cursor{.end_name = static_cast<std::uint32_t>(names_.size())};
  for_each_pattern({}, [&](const Pattern& pattern, auto /*places*/, auto /*bit*/) {
    cursor.places += pattern.start() + kSeparator;
  });
  return cursor;
}

bool TextGuide::advance(TextCursor& cursor, char32_t character) const {
  TextCursor next{first_from(cursor, character), first_from(cursor, character + 1),
                  cursor.length + 1};
  const bool has_names = next.first_name < next.end_name;
  if (!has_names) next.first_name = next.end_name = 0;
  bool can_go_on = has_names;
  if (rule_ != nullptr) {
    const Counts& limits = rule_->length;
    if (next.length > limits.most) return false;
    const bool is_bounded = limits.most != kUnbounded;
    Counts left{limits.least - std::min(limits.least, next.length),
                is_bounded ? limits.most - next.length : kUnbounded - 1};
    for_each_pattern(cursor, [&](const Pattern& pattern, auto places, std::uint32_t bit) {
      const Pattern::Places moved = pattern.after(places, character);
      const Lengths lengths = pattern.lengths_left(moved);
      if (bit == 0) left.narrow({lengths.shortest, lengths.longest});
      next.places += moved;
      next.places += kSeparator;
    });
    can_go_on = left.least <= left.most;
    if (!has_names && !is_bounded) next.length = std::min(next.length, limits.least);
  }
  cursor = std::move(next);
  return can_go_on;
}

bool TextGuide::can_end(const TextCursor& cursor) const {
  if (rule_ == nullptr) return name(cursor).has_value();
  bool can_end = cursor.length >= rule_->length.least;
  for_each_pattern(cursor, [&](const Pattern& pattern, auto places, std::uint32_t bit) {
    can_end = can_end && (bit != 0 || pattern.is_match(places));
  });
  return can_end;
}

std::optional<std::uint32_t> TextGuide::name(const TextCursor& cursor) const {
  if (cursor.first_name == cursor.end_name || names_[cursor.first_name].size() != cursor.length) {
    return std::nullopt;
  }
  return cursor.first_name;
}

Matches TextGuide::matches(const TextCursor& cursor) const {
  Matches matches;
  for_each_pattern(cursor, [&](const Pattern& pattern, auto places, std::uint32_t bit) {
    if (pattern.is_match(places)) matches.now |= bit;
    if (Pattern::is_settled(places)) matches.for_good |= bit;
    if (!places.empty()) matches.perhaps |= bit;
  });
  return matches;
}

std::u32string TextGuide::samples(const TextCursor& cursor, const CharSet& chars) const {
  std::u32string edges;
  for (const CharRange& range : chars.ranges()) {
    edges += range.first;
    for (std::uint32_t index = first_from(cursor, range.first); index < cursor.end_name;) {
      const char32_t character = names_[index][cursor.length];
      if (character > range.last) break;
      edges += character;
      if (character < range.last) edges += character + 1;
      index = first_from(cursor, character + 1);
    }
    for_each_pattern(cursor, [&](const Pattern& pattern, auto places, auto /*bit*/) {
      pattern.add_edges(places, range, edges);
    });
  }
  std::ranges::sort(edges);
  edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
  return edges;
}

}  // namespace diemux::grammar
