#include "model/jinja/expression_parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace diemux::jinja {

using Kind = Lexeme::Kind;

const Lexeme& ExpressionParser::peek(std::size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  ++position_;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view word, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Kind::kName || lexeme.kind == Kind::kSymbol) && lexeme.text == word;
}

bool ExpressionParser::take(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!take(word)) fail_expecting(fmt::format("'{}'", word));
}

std::string ExpressionParser::expect_name() {
  if (peek().kind != Kind::kName) fail_expecting("a name");
  return next().text;
}

void ExpressionParser::fail(std::string_view message) const {
  throw Error(fmt::format("line {}: {}", peek().line, message));
}

void ExpressionParser::fail_expecting(std::string_view expected) const {
  fail(fmt::format("expected {}, but found {}", expected,
                   peek().kind == Kind::kEnd      ? "the end"
                   : peek().kind == Kind::kString ? "a string"
                                                  : fmt::format("'{}'", peek().text)));
}

void ExpressionParser::adopt(Node& parent, Node child) const {
  // A chain such as a + b + c grows a tall tree without recursing here.
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kMaxSyntaxDepth)
    fail(fmt::format("the template nests too deeply: over {} levels", kMaxSyntaxDepth));
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::literal(Value value) const {
  Node node = make(Syntax::kLiteral, "");
  node.literal = std::move(value);
  return node;
}

Node ExpressionParser::expression_list(bool allow_conditional) {
  const auto item = [&] { return allow_conditional ? expression() : logical(Syntax::kOr); };
  Node first = item();
  if (!sees(",")) return first;
  Node tuple = make(Syntax::kTuple, "", std::move(first));
  while (take(",") && !sees(")") && !sees("%}") && !sees("}}")) adopt(tuple, item());
  return tuple;
}

Node ExpressionParser::expression() {
  const Nesting nesting(depth_, kMaxSyntaxDepth);
  Node value = logical(Syntax::kOr);
  while (take("if")) {
    Node condition = logical(Syntax::kOr);
    Node otherwise = take("else") ? expression() : Node();
    value = make(Syntax::kConditional, "", std::move(condition), std::move(value),
                 std::move(otherwise));
  }
  return value;
}

Node ExpressionParser::logical(Syntax syntax) {
  const bool is_or = syntax == Syntax::kOr;
  const auto operand = [&] { return is_or ? logical(Syntax::kAnd) : negation(); };
  Node left = operand();
  while (take(is_or ? "or" : "and")) left = make(syntax, "", std::move(left), operand());
  return left;
}

Node ExpressionParser::negation() {
  if (!take("not")) return comparison();
  const Nesting nesting(depth_, kMaxSyntaxDepth);
  return make(Syntax::kNot, "", negation());
}

Node ExpressionParser::comparison() {
  static constexpr std::string_view kOperators[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
  Node chain = make(Syntax::kComparison, "", arithmetic(0));
  for (;;) {
    std::string op;
    if (sees("not") && sees("in", 1)) {
      position_ += 2;
      op = "not in";
    } else if (std::any_of(std::begin(kOperators), std::end(kOperators),
                           [this](std::string_view word) { return sees(word); })) {
      op = next().text;
    } else {
      return chain.children.size() == 1 ? std::move(chain.children[0]) : std::move(chain);
    }
    adopt(chain, make(Syntax::kKeyword, op, arithmetic(0)));
  }
}

Node ExpressionParser::arithmetic(std::size_t level) {
  static const std::vector<std::string_view> kLoosestFirst[] = {
      {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
  if (level == std::size(kLoosestFirst)) return filters_and_tests(signed_operand());
  Node left = arithmetic(level + 1);
  while (std::any_of(kLoosestFirst[level].begin(), kLoosestFirst[level].end(),
                     [this](std::string_view word) { return sees(word); })) {
    const std::string& op = next().text;
    left = make(Syntax::kArithmetic, op, std::move(left), arithmetic(level + 1));
  }
  return left;
}

Node ExpressionParser::signed_operand() {
  if (!sees("-") && !sees("+")) return postfix(primary());
  const Nesting nesting(depth_, kMaxSyntaxDepth);
  const std::string& sign = next().text;
  return make(Syntax::kArithmetic, sign, literal(Value(std::int64_t{0})), signed_operand());
}

Node ExpressionParser::filters_and_tests(Node input) {
  while (sees("|") || sees("is")) {
    input = next().text == "|" ? filter(std::move(input)) : test(std::move(input));
  }
  return input;
}

Node ExpressionParser::filter(Node input) {
  return with_arguments(make(Syntax::kFilter, expect_name(), std::move(input)));
}

Node ExpressionParser::test(Node input) {
  const bool negated = take("not");
  Node node = make(Syntax::kTest, expect_name(), std::move(input));
  // One argument needs no brackets.
  const bool has_bare_argument = peek().kind == Kind::kSymbol
                                     ? sees("[") || sees("{")
                                     : !sees("else") && !sees("or") && !sees("and");
  if (has_bare_argument) {
    adopt(node, postfix(primary()));
  } else {
    node = with_arguments(std::move(node));
  }
  return negated ? make(Syntax::kNot, "", std::move(node)) : std::move(node);
}

Node ExpressionParser::postfix(Node object) {
  for (;;) {
    if (take(".")) {
      object = peek().kind == Kind::kInteger
                   ? make(Syntax::kIndex, "", std::move(object), number())
                   : make(Syntax::kAttribute, expect_name(), std::move(object));
    } else if (take("[")) {
      object = subscript(std::move(object));
      expect("]");
    } else if (sees("(")) {
      object = with_arguments(make(Syntax::kCall, "", std::move(object)));
    } else {
      return object;
    }
  }
}

Node ExpressionParser::subscript(Node object) {
  const auto bound = [this] { return sees(":") || sees("]") ? Node() : expression(); };
  Node start = sees(":") ? Node() : expression();
  if (!take(":")) return make(Syntax::kIndex, "", std::move(object), std::move(start));
  Node slice = make(Syntax::kSlice, "", std::move(object), std::move(start), bound());
  adopt(slice, take(":") ? bound() : Node());
  return slice;
}

Node ExpressionParser::primary() {
  if (peek().kind == Kind::kName) return named();
  if (peek().kind == Kind::kInteger || peek().kind == Kind::kFloat) return number();
  if (peek().kind == Kind::kString) {
    Text text;
    while (peek().kind == Kind::kString) text.append(next().text);
    return literal(Value(std::move(text)));
  }
  if (take("[")) return collection(Syntax::kList, "]");
  if (take("{")) return collection(Syntax::kDict, "}");
  if (!take("(")) fail_expecting("an expression");
  Node inside = sees(")") ? make(Syntax::kTuple, "") : expression_list();
  expect(")");
  return inside;
}

Node ExpressionParser::named() {
  if (take("true") || take("True")) return literal(Value(true));
  if (take("false") || take("False")) return literal(Value(false));
  if (take("none") || take("None")) return literal(Value::none());
  return make(Syntax::kVariable, next().text);
}

Node ExpressionParser::number() {
  const Lexeme& lexeme = next();
  const auto read = [&](auto number) {
    const std::string_view digits = lexeme.text;
    if (std::from_chars(digits.begin(), digits.end(), number).ec != std::errc()) {
      fail(fmt::format("the number {} is out of range", digits));
    }
    return literal(Value(number));
  };
  return lexeme.kind == Kind::kInteger ? read(std::int64_t{0}) : read(0.0);
}

Node ExpressionParser::collection(Syntax syntax, std::string_view close) {
  Node node = make(syntax, "");
  while (!take(close)) {
    adopt(node, expression());
    if (syntax == Syntax::kDict) {
      expect(":");
      adopt(node, expression());
    }
    if (!sees(close)) expect(",");
  }
  return node;
}

Node ExpressionParser::with_arguments(Node call) {
  if (!take("(")) return call;
  while (!take(")")) {
    if (peek().kind == Kind::kName && sees("=", 1)) {
      const std::string& name = next().text;
      next();
      adopt(call, make(Syntax::kKeyword, name, expression()));
    } else if (take("**")) {
      adopt(call, make(Syntax::kSpread, "", expression()));
    } else {
      adopt(call, expression());
    }
    if (!sees(")")) expect(",");
  }
  return call;
}

}  // namespace diemux::jinja
