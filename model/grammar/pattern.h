#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "model/grammar/regex.h"

namespace diemux::grammar {

// How many more characters a text may need, and how many it can take.
struct Lengths {
  std::uint32_t shortest = kUnbounded;
  std::uint32_t longest = 0;
};

// Searches a text for a regular expression, a character at a time. Immutable.
class Pattern {
 public:
  // The automaton's states that the text so far leads to. With none, nothing can be found.
  using Places = std::u32string;
  using PlacesView = std::u32string_view;

  // Throws Unenforceable.
  Pattern(const Search& search, Allowance& allowance);

  const Places& start() const { return start_; }
  Places after(PlacesView places, char32_t character) const;
  // For a search that must fail, whether it has found nothing.
  bool is_match(PlacesView places) const {
    return (!places.empty() && places[0] <= kMatchedIfLast) != must_fail_;
  }
  // Whether the search has found what it looks for, whatever follows.
  static bool is_settled(PlacesView places) { return places.starts_with(kMatched); }
  bool finds(std::u32string_view text) const;
  Lengths lengths_left(PlacesView places) const;
  // Appends each character of `range` that may lead elsewhere than the one before it.
  void add_edges(PlacesView places, CharRange range, std::u32string& edges) const;

 private:
  static constexpr char32_t kMatched = 0;
  static constexpr char32_t kMatchedIfLast = 1;

  struct State {
    Regex::Kind kind;  // kChar, kChoice, kStart or kEnd.
    char32_t next = 0;
    char32_t other = 0;  // kChoice
    // Shared by the same state in each optional round of a count. Of those, the one with the most
    // rounds left matches all that the others do, so a large count keeps few places.
    char32_t family = 0;
    Lengths lengths;
    std::shared_ptr<const CharSet> chars;  // kChar
  };

  // Each returns the state at which its part begins.
  char32_t add(State state, Allowance& allowance);
  char32_t add_part(const Regex& part, char32_t next, Allowance& allowance);
  char32_t add_repeat(const Regex& repeat, char32_t next, Allowance& allowance);
  Places closure(Places pending, bool at_start) const;

  std::vector<State> states_;
  Places start_;
  bool must_fail_;
};

using SharedPattern = std::shared_ptr<const Pattern>;

}  // namespace diemux::grammar
