#include "model/jinja/lexer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "model/jinja/limits.h"
#include "model/jinja/text.h"

namespace diemux::jinja {
namespace {

using Kind = Lexeme::Kind;
constexpr std::size_t kNone = std::string::npos;

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

bool is_name_part(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

// Every line break becomes \n, and a last one is dropped.
std::string normalize_lines(std::string_view source) {
  std::string result;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) != "\r\n") result += source[at] == '\r' ? '\n' : source[at];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      data_up_to(next_tag());
      if (take("{#")) {
        comment();
      } else if (take_bare_block("raw")) {
        raw();
      } else if (!rest_.empty()) {
        tag();
      }
    }
    add(Kind::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  [[noreturn]] void fail(std::string_view message) const {
    throw Error(fmt::format("line {}: {}", line_, message));
  }

  void add(Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  char peek(std::size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  std::string_view advance(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += std::count(taken.begin(), taken.end(), '\n');
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    advance(text.size());
    return true;
  }

  void skip_spaces() { advance(rest_.size() - strip(rest_, Side::kLeft).size()); }

  std::size_t next_tag() const {
    for (std::size_t at = rest_.find('{'); at != kNone; at = rest_.find('{', at + 1)) {
      const char next = peek(at + 1);
      if (next == '{' || next == '%' || next == '#') return at;
    }
    return rest_.size();
  }

  // The tag that follows decides how much of the white space before it stays.
  void data_up_to(std::size_t end) {
    const bool starts_line = at_line_start_;
    std::string_view data = advance(end);
    if (peek(2) == '-') {
      data = strip(data, Side::kRight);
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {
      const std::size_t last_line = data.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip(data.substr(last_line), Side::kLeft).empty()) {
        data = data.substr(0, last_line);
      }
    }
    if (!data.empty()) add(Kind::kData, data);
  }

  // Takes a tag's end with the white space that it removes.
  bool take_end(std::string_view end, bool trim_line_break = true) {
    const char sign = peek() == '-' || (peek() == '+' && end != "}}") ? peek() : '\0';
    if (!rest_.substr(sign != '\0').starts_with(end)) return false;
    advance(end.size() + (sign != '\0'));
    if (sign == '-') skip_spaces();
    if (sign == '\0' && trim_line_break) take("\n");
    return true;
  }

  void comment() {
    if (!take("-")) take("+");
    while (!take_end("#}")) {
      if (advance(1).empty()) fail("a comment is not closed");
    }
  }

  // The offset of the end mark of a tag `{% word %}` that starts at `at`, or kNone.
  std::size_t bare_block_end(std::size_t at, std::string_view word) const {
    if (rest_.substr(at, 2) != "{%") return kNone;
    const bool has_sign = peek(at + 2) == '-' || peek(at + 2) == '+';
    std::string_view inside = strip(rest_.substr(at + 2 + has_sign), Side::kLeft);
    if (!inside.starts_with(word)) return kNone;
    inside = strip(inside.substr(word.size()), Side::kLeft);
    const bool ends =
        inside.starts_with("%}") || inside.starts_with("-%}") || inside.starts_with("+%}");
    return ends ? rest_.size() - inside.size() : kNone;
  }

  bool take_bare_block(std::string_view word) {
    const std::size_t end = bare_block_end(0, word);
    if (end == kNone) return false;
    advance(end);
    return take_end("%}", word != "raw");
  }

  void raw() {
    std::size_t at = 0;
    while (bare_block_end(at, "endraw") == kNone) {
      if (++at >= rest_.size()) fail("a raw block is not closed");
    }
    data_up_to(at);
    take_bare_block("endraw");
  }

  void tag() {
    const bool is_block = peek(1) == '%';
    const std::string_view end = is_block ? "%}" : "}}";
    add(Kind::kSymbol, advance(2));
    if (!take("-")) take("+");
    open_brackets_ = 0;
    for (skip_spaces(); open_brackets_ > 0 || !take_end(end, is_block); skip_spaces()) {
      if (rest_.empty()) fail(fmt::format("a tag is not closed with {}", end));
      if (is_digit(peek())) {
        number();
      } else if (is_name_part(peek())) {
        add(Kind::kName,
            advance(std::find_if_not(rest_.begin(), rest_.end(), is_name_part) - rest_.begin()));
      } else if (peek() == '"' || peek() == '\'') {
        string();
      } else {
        symbol();
      }
    }
    add(Kind::kSymbol, end);
  }

  void take_digits(std::string& digits) {
    while (is_digit(peek()) || (peek() == '_' && is_digit(peek(1)))) {
      if (!take("_")) digits += advance(1);
    }
  }

  void number() {
    // In a.0.1 the digits are indices.
    const bool after_dot = lexemes_.back().kind == Kind::kSymbol && lexemes_.back().text == ".";
    std::string digits;
    take_digits(digits);
    const std::size_t whole_size = digits.size();
    if (!after_dot && peek() == '.' && is_digit(peek(1))) {
      digits += advance(1);
      take_digits(digits);
    }
    const std::size_t mark_size = peek(1) == '-' || peek(1) == '+' ? 2 : 1;
    if ((peek() == 'e' || peek() == 'E') && is_digit(peek(mark_size))) {
      digits += advance(mark_size);
      take_digits(digits);
    }
    add(digits.size() == whole_size ? Kind::kInteger : Kind::kFloat, digits);
  }

  void string() {
    const std::string_view quote = advance(1);
    std::string text;
    while (!take(quote)) {
      if (rest_.empty()) fail("a string is not closed");
      text += take("\\") ? escape() : std::string(advance(1));
    }
    add(Kind::kString, text);
  }

  std::string escape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (const std::size_t index = kLetters.find(peek()); index != kNone) {
      advance(1);
      return {kMeanings[index]};
    }
    if (take("\n")) return {};
    if (take("x")) return code_point(16, 2);
    if (take("u")) return code_point(16, 4);
    if (take("U")) return code_point(16, 8);
    if (peek() >= '0' && peek() <= '7') return code_point(8, 3);
    return "\\";
  }

  std::string code_point(int base, std::size_t most_digits) {
    const std::string_view digits = rest_.substr(0, most_digits);
    std::uint32_t code = 0;
    const std::size_t size =
        std::from_chars(digits.begin(), digits.end(), code, base).ptr - digits.begin();
    if ((base == 16 && size != most_digits) || !is_scalar(code)) fail("a string has a bad escape");
    advance(size);
    return to_utf8(code);
  }

  static bool is_scalar(std::uint32_t code) {
    return code < 0xD800 || (code > 0xDFFF && code <= 0x10FFFF);
  }

  void symbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (take(pair)) return add(Kind::kSymbol, pair);
    }
    const char c = peek();
    if (std::string_view("+-*/%~()[]{}<>=.:|,").find(c) == kNone) {
      fail(fmt::format("unexpected character '{}'", to_utf8(character_at(rest_, 0).code)));
    }
    open_brackets_ += (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
    add(Kind::kSymbol, advance(1));
  }

  std::string_view rest_;
  std::vector<Lexeme> lexemes_;
  std::uint32_t line_ = 1;
  bool at_line_start_ = true;
  int open_brackets_ = 0;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    throw Error(fmt::format("the template is larger than {} MiB", kMaxSourceBytes >> 20));
  }
  return Lexer(normalize_lines(source)).run();
}

}  // namespace diemux::jinja
