#pragma once

// The syntax of JSON Schema's patterns, which is ECMA-262's, as far as it is regular.

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "model/grammar/allowance.h"
#include "model/grammar/char_set.h"

namespace diemux::grammar {

inline constexpr std::uint32_t kUnbounded = UINT32_MAX;

struct Regex {
  enum class Kind { kChar, kSequence, kChoice, kRepeat, kStart, kEnd };

  Kind kind;
  std::vector<Regex> parts;
  std::shared_ptr<const CharSet> chars;  // kChar
  std::uint32_t least = 0;               // kRepeat
  std::uint32_t most = 0;
};

// Validators disagree about '.', and about \d, \s and \w outside ASCII: ECMA-262 has its sets, and
// those built on Python or Rust have Unicode's. This says whose verdict makes a text match.
enum class Judges { kBoth, kEither, kEcma };

struct Search {
  Regex regex;
  bool must_fail = false;
};

// The searches that a matching text passes: one for each lookahead right after a leading '^', and
// one for the rest. Throws Unenforceable, for a wrong pattern and for other lookarounds, back
// references and \b.
std::vector<Search> parse_regex(std::string_view pattern, Judges judges, Allowance& allowance);

}  // namespace diemux::grammar
