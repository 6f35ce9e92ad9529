#pragma once

// Follows a string or a key, a character at a time.

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "model/grammar/rules.h"

namespace diemux::grammar {

// All that matters of the characters so far. Texts that can go on alike mostly have equal ones.
struct TextCursor {
  std::uint32_t first_name = 0;  // These begin with the text.
  std::uint32_t end_name = 0;
  std::uint32_t length = 0;  // Stops growing once it cannot matter.
  std::u32string places;     // Of each pattern, with a separator after each.

  auto operator<=>(const TextCursor&) const = default;
};

// Which of the watched patterns, as bits, the text matches.
struct Matches {
  std::uint32_t now = 0;
  std::uint32_t for_good = 0;
  std::uint32_t perhaps = 0;  // If it goes on in the right way.
};

class TextGuide {
 public:
  // Without a rule, the text must be one of the names. With one, names and `watched` only tell
  // what it is.
  TextGuide(const Names& names, const TextRule* rule, std::span<const SharedPattern> watched = {})
      : names_(names), rule_(rule), watched_(watched) {}
  explicit TextGuide(const TextRule& rule)
      : TextGuide(rule.choices, rule.is_enum ? nullptr : &rule) {}

  TextCursor start() const;
  // False if no text that goes on so is allowed.
  bool advance(TextCursor& cursor, char32_t character) const;
  bool can_end(const TextCursor& cursor) const;
  // The index of the name that the text is.
  std::optional<std::uint32_t> name(const TextCursor& cursor) const;
  Matches matches(const TextCursor& cursor) const;
  // One character for each run of `chars` that leads to the same cursor.
  std::u32string samples(const TextCursor& cursor, const CharSet& chars) const;

 private:
  // Visits the rule's patterns, and then the watched ones with their bits.
  template <typename Visit>
  void for_each_pattern(const TextCursor& cursor, Visit visit) const;
  // The first name of the cursor's that goes on with this character or a later one.
  std::uint32_t first_from(const TextCursor& cursor, char32_t character) const;

  const Names& names_;
  const TextRule* rule_;
  std::span<const SharedPattern> watched_;
};

}  // namespace diemux::grammar
