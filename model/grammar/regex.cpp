#include "model/grammar/regex.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

namespace diemux::grammar {
namespace {

using Kind = Regex::Kind;

constexpr int kMaxNesting = 100;

// As each kind of validator has it.
struct Class {
  CharSet ecma;
  CharSet unicode;

  static Class of(const CharSet& chars) { return {chars, chars}; }
  Class operator~() const { return {~ecma, ~unicode}; }
  Class operator|(const Class& other) const { return {ecma | other.ecma, unicode | other.unicode}; }
};

CharSet category(std::string_view name) {
  return CharSet::of_category(name).value();
}

const Class& shorthand(char32_t letter) {
  static const auto kClasses = [] {
    const CharSet spaces = category("Z") | CharSet{{'\t', '\r'}};
    std::map<char32_t, Class> classes{
        {'d', {{{'0', '9'}}, category("Nd")}},
        {'s', {spaces | CharSet{{0xFEFF, 0xFEFF}}, spaces | CharSet{{0x1C, 0x1F}, {0x85, 0x85}}}},
        {'w',
         {{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}},
          category("L") | category("N") | CharSet{{'_', '_'}}}}};
    for (const char32_t lower : {'d', 's', 'w'}) classes[lower - 'a' + 'A'] = ~classes[lower];
    return classes;
  }();
  return kClasses.at(letter);
}

// What '.' does not match.
Class line_breaks() {
  return {{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}, {{'\n', '\n'}}};
}

bool is_digit(char32_t c) {
  return c >= '0' && c <= '9';
}

class Parser {
 public:
  Parser(std::u32string_view text, Judges judges, Allowance& allowance)
      : rest_(text), judges_(judges), allowance_(allowance) {}

  std::vector<Search> whole() {
    ignores_case_ = skip(U"(?i)");
    std::vector<Search> searches;
    if (!rest_.starts_with(U"^(?=") && !rest_.starts_with(U"^(?!")) return {{to_end()}};
    take();
    while (rest_.starts_with(U"(?=") || rest_.starts_with(U"(?!")) {
      is_forbidding_ = rest_[2] == '!';
      rest_.remove_prefix(3);
      searches.push_back({at_start(choice(1)), std::exchange(is_forbidding_, false)});
      take();
    }
    Regex rest = to_end();
    if (rest.parts.size() > 1)
      refuse("a lookahead in one of several options, which is not supported");
    searches.push_back({at_start(std::move(rest))});
    return searches;
  }

 private:
  [[noreturn]] static void refuse(std::string_view what) {
    throw Unenforceable(fmt::format("a pattern has {}", what));
  }

  static void require_shallow(int depth) {
    if (depth > kMaxNesting) refuse(fmt::format("over {} levels of groups", kMaxNesting));
  }

  static Regex at_start(Regex regex) {
    return {Kind::kSequence, {{Kind::kStart}, std::move(regex)}};
  }

  Regex to_end() {
    Regex regex = choice(0);
    if (!rest_.empty()) refuse("an unmatched ')'");
    return regex;
  }

  bool skip(std::u32string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take() {
    if (rest_.empty()) refuse("an unfinished group, class or escape");
    const char32_t first = rest_.front();
    rest_.remove_prefix(1);
    return first;
  }

  std::string take_until(char32_t end) {
    std::string name;
    for (char32_t c = take(); c != end; c = take()) name += c < 0x80 ? static_cast<char>(c) : '?';
    return name;
  }

  Regex choice(int depth) {
    require_shallow(depth);
    Regex options{Kind::kChoice};
    do {
      Regex sequence{Kind::kSequence};
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        sequence.parts.push_back(repeated(atom(depth), depth));
      }
      options.parts.push_back(std::move(sequence));
    } while (skip(U"|"));
    return options;
  }

  Regex repeated(Regex part, int depth) {
    Regex repeat{Kind::kRepeat};
    if (!take_quantifier(repeat)) return part;
    require_shallow(depth);
    if (repeat.least > repeat.most) refuse("a count that runs backwards");
    // A lazy repeat matches the same strings. A possessive one is taken for a greedy one.
    if (!skip(U"?")) skip(U"+");
    repeat.parts.push_back(std::move(part));
    return repeated(std::move(repeat), depth + 1);
  }

  // A brace that begins no count stands for itself.
  bool take_quantifier(Regex& repeat) {
    const std::u32string_view before = rest_;
    repeat.least = rest_.starts_with('+') ? 1 : 0;
    repeat.most = rest_.starts_with('?') ? 1 : kUnbounded;
    if (skip(U"*") || skip(U"+") || skip(U"?")) return true;
    if (!skip(U"{")) return false;
    const std::optional<std::uint32_t> least = take_count();
    const std::optional<std::uint32_t> most = skip(U",") ? take_count() : least;
    if (!(least || most) || !skip(U"}")) {
      rest_ = before;
      return false;
    }
    repeat.least = least.value_or(0);
    repeat.most = most.value_or(kUnbounded);
    return true;
  }

  std::optional<std::uint32_t> take_count() {
    std::optional<std::uint32_t> count;
    while (!rest_.empty() && is_digit(rest_[0])) {
      count = std::min<std::uint64_t>(count.value_or(0) * 10ULL + take() - '0', kUnbounded - 1);
    }
    return count;
  }

  Regex atom(int depth) {
    if (Regex stray{Kind::kRepeat}; take_quantifier(stray)) refuse("a repeat of nothing");
    if (skip(U"^") || skip(U"\\A")) return {Kind::kStart};
    if (skip(U"$") || skip(U"\\Z") || skip(U"\\z")) return {Kind::kEnd};
    if (skip(U"(")) return group(depth);
    if (rest_.starts_with(U"\\b")) refuse("'\\b', which is not supported");
    const Class members = skip(U"[") ? bracket() : skip(U".") ? ~line_breaks() : member();
    spend_on(members);
    return {Kind::kChar, {}, std::make_shared<CharSet>(settled(members))};
  }

  CharSet settled(const Class& members) const {
    if (judges_ == Judges::kEcma) return members.ecma;
    const bool is_wide = (judges_ == Judges::kEither) != is_forbidding_;
    return is_wide ? members.ecma | members.unicode : members.ecma & members.unicode;
  }

  void spend_on(const Class& members) {
    allowance_.spend(sizeof(Regex) + members.unicode.ranges().size() * sizeof(CharRange));
  }

  Regex group(int depth) {
    for (const char32_t* look : {U"?=", U"?!", U"?<=", U"?<!"}) {
      if (skip(look)) refuse("a lookbehind, or a lookahead that is not right after a leading '^'");
    }
    if (skip(U"?<") || skip(U"?P<")) {
      take_until('>');
    } else if (!skip(U"?:") && skip(U"?")) {
      refuse("a flag other than a leading (?i), or a kind of group that is not supported");
    }
    Regex inner = choice(depth + 1);
    take();
    return inner;
  }

  Class bracket() {
    const bool is_negated = skip(U"^");
    Class members;
    while (!skip(U"]")) {
      members = members | (is_at_named_class() ? named_class() : range());
      spend_on(members);
    }
    return is_negated ? ~members : members;
  }

  // With (?i), ASCII's letters come in both cases.
  Class between(char32_t first, char32_t last) const {
    std::vector<CharRange> ranges{{first, last}};
    for (char32_t c = first; ignores_case_ && c <= std::min(last, U'z'); ++c) {
      if (std::isalpha(static_cast<int>(c)) != 0) ranges.push_back({c ^ 0x20, c ^ 0x20});
    }
    return Class::of(CharSet(std::move(ranges)));
  }

  // Or one character. A hyphen beside a named class stands for itself.
  Class range() {
    const char32_t first = character();
    if (rest_.starts_with(U"-]") || !skip(U"-")) return between(first, first);
    if (is_at_named_class()) return between(first, first) | between('-', '-');
    const char32_t last = character();
    if (last < first) refuse("a range that runs backwards");
    return between(first, last);
  }

  Class member() {
    if (is_at_named_class()) return named_class();
    const char32_t only = character();
    return between(only, only);
  }

  bool is_at_named_class() const {
    return rest_.size() > 1 && rest_[0] == '\\' &&
           std::u32string_view(U"dDsSwWpP").find(rest_[1]) != std::u32string_view::npos;
  }

  Class named_class() {
    take();
    const char32_t letter = take();
    if (letter == 'p' || letter == 'P') return letter == 'p' ? property() : ~property();
    return shorthand(letter);
  }

  char32_t character() { return skip(U"\\") ? escaped(take()) : take(); }

  Class property() {
    static const std::map<std::string, std::string> kLongNames{{"Letter", "L"},
                                                               {"Lowercase_Letter", "Ll"},
                                                               {"Uppercase_Letter", "Lu"},
                                                               {"Mark", "M"},
                                                               {"Number", "N"},
                                                               {"Decimal_Number", "Nd"},
                                                               {"digit", "Nd"},
                                                               {"Symbol", "S"},
                                                               {"Punctuation", "P"}};
    const std::string name = skip(U"{") ? take_until('}') : "";
    const auto chars = CharSet::of_category(kLongNames.contains(name) ? kLongNames.at(name) : name);
    if (!chars) refuse("a Unicode property that is not a general category");
    return Class::of(*chars);
  }

  char32_t escaped(char32_t letter) {
    constexpr std::u32string_view kControls = U"abtnvfr";
    if (const auto at = kControls.find(letter); at != kControls.npos) return '\a' + at;
    if (letter == 'e') return 0x1B;
    if (letter == '0') return take_octal();
    if (letter == 'c') return take() % 32;
    if (letter == 'x') return take_hex(2);
    if (letter == 'u') return take_code();
    if (letter == 'U') return take_hex(8);
    if (letter < 0x80 && std::isalnum(static_cast<int>(letter)) != 0) {
      refuse(fmt::format("'\\{}', which is not supported", static_cast<char>(letter)));
    }
    return letter;
  }

  char32_t take_octal() {
    char32_t value = 0;
    for (int i = 0; i < 2 && !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '7'; ++i) {
      value = value * 8 + take() - '0';
    }
    return value;
  }

  char32_t take_code() {
    if (skip(U"{")) {
      const char32_t code = take_hex(std::min<std::size_t>(rest_.find('}'), 6));
      if (!skip(U"}")) refuse("a wrong escape");
      return code;
    }
    const char32_t unit = take_hex(4);
    const std::u32string_view after_unit = rest_;
    if (unit >> 10 == 0xD800 >> 10 && !rest_.starts_with(U"\\u{") && skip(U"\\u")) {
      const char32_t low = take_hex(4);
      if (low >> 10 == 0xDC00 >> 10) return 0x10000 + ((unit & 0x3FF) << 10 | (low & 0x3FF));
    }
    rest_ = after_unit;
    return unit;
  }

  char32_t take_hex(std::size_t digits) {
    char32_t value = 0;
    while (digits-- > 0) {
      const char32_t digit = take();
      if (digit >= 0x80 || std::isxdigit(static_cast<int>(digit)) == 0) refuse("a wrong escape");
      value = value * 16 + (is_digit(digit) ? digit - '0' : (digit | 0x20) - 'a' + 10);
    }
    if (value > kLastChar) refuse("a wrong escape");
    return value;
  }

  std::u32string_view rest_;
  Judges judges_;
  Allowance& allowance_;
  bool ignores_case_ = false;
  bool is_forbidding_ = false;  // In a negative lookahead.
};

}  // namespace

std::vector<Search> parse_regex(std::string_view pattern, Judges judges, Allowance& allowance) {
  return Parser(decode(pattern), judges, allowance).whole();
}

}  // namespace diemux::grammar
