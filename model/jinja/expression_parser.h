#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/jinja/lexer.h"
#include "model/jinja/syntax.h"

namespace diemux::jinja {

// A cursor over the lexemes that reads expressions, with Jinja's precedence.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Lexeme> lexemes) : lexemes_(std::move(lexemes)) {}

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& next();
  // A word is a name or a symbol.
  bool sees(std::string_view word, std::size_t ahead = 0) const;
  bool take(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  [[noreturn]] void fail(std::string_view message) const;
  [[noreturn]] void fail_expecting(std::string_view expected) const;

  template <typename... Children>
  Node make(Syntax syntax, std::string_view name, Children... children) const {
    Node node{syntax, peek().line, 0, std::string(name)};
    (adopt(node, std::move(children)), ...);
    return node;
  }
  void adopt(Node& parent, Node child) const;
  Node literal(Value value) const;

  // One expression, or a tuple without brackets.
  Node expression_list(bool allow_conditional = true);
  Node expression();
  // Reads `name(arguments)`, after the bar.
  Node filter(Node input);

 private:
  Node logical(Syntax syntax);
  Node negation();
  Node comparison();
  Node arithmetic(std::size_t level);
  Node signed_operand();
  Node filters_and_tests(Node input);
  Node test(Node input);
  Node postfix(Node object);
  Node subscript(Node object);
  Node primary();
  Node named();
  Node number();
  Node collection(Syntax syntax, std::string_view close);
  Node with_arguments(Node call);

  std::vector<Lexeme> lexemes_;
  std::size_t position_ = 0;
  std::size_t depth_ = 0;
};

}  // namespace diemux::jinja
