#include <fmt/core.h>

#include <initializer_list>
#include <utility>

#include "model/jinja/expression_parser.h"
#include "model/jinja/syntax.h"

namespace diemux::jinja {
namespace {

class StatementParser : ExpressionParser {
 public:
  explicit StatementParser(std::string_view source) : ExpressionParser(lex(source)) {}

  // Stops at the name of one of the closing tags; with none, at the end of the template.
  Node sequence(std::initializer_list<std::string_view> closers) {
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    Node node = make(Syntax::kSequence, "");
    while (peek().kind != Lexeme::Kind::kEnd) {
      if (peek().kind == Lexeme::Kind::kData) {
        adopt(node, make(Syntax::kPrint, "", literal(Value(Text(next().text)))));
      } else if (take("{{")) {
        adopt(node, make(Syntax::kPrint, "", expression_list()));
        expect("}}");
      } else {
        expect("{%");
        for (const std::string_view closer : closers) {
          if (sees(closer)) return node;
        }
        adopt(node, statement());
        expect("%}");
      }
    }
    if (closers.size() > 0) fail_expecting(fmt::format("'{}'", *closers.begin()));
    return node;
  }

 private:
  Node body(std::initializer_list<std::string_view> closers) {
    take(":");
    expect("%}");
    return sequence(closers);
  }

  // A body that `break` and `continue` cannot leave.
  Node closed_body(std::string_view closer) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Node node = body({closer});
    in_loop_ = was_in_loop;
    next();
    return node;
  }

  Node statement() {
    const std::uint32_t line = peek().line;
    Node node = tagged(expect_name());
    node.line = line;
    return node;
  }

  Node tagged(const std::string& tag) {
    if (tag == "if") return if_statement();
    if (tag == "for") return for_statement();
    if (tag == "set") return set_statement();
    if (tag == "macro") return macro_statement();
    if (tag == "filter") return make(Syntax::kPrint, "", filtered_body(true, "endfilter"));
    // transformers adds this tag to mark the assistant's tokens for training.
    if (tag == "generation") return make(Syntax::kScope, "", closed_body("endgeneration"));
    if (in_loop_ && tag == "break") return make(Syntax::kBreak, "");
    if (in_loop_ && tag == "continue") return make(Syntax::kContinue, "");
    fail(fmt::format("the tag '{}' is out of place or not supported", tag));
  }

  Node if_statement() {
    Node node = make(Syntax::kIf, "");
    do {
      adopt(node, expression_list(false));
      adopt(node, body({"endif", "elif", "else"}));
    } while (take("elif"));
    if (take("else")) {
      adopt(node, literal(Value(true)));
      adopt(node, body({"endif"}));
    }
    expect("endif");
    return node;
  }

  Node for_statement() {
    Node node = make(Syntax::kFor, "", targets());
    expect("in");
    adopt(node, expression_list(false));
    adopt(node, take("if") ? expression() : Node());
    const bool was_in_loop = std::exchange(in_loop_, true);
    adopt(node, body({"endfor", "else"}));
    in_loop_ = was_in_loop;
    adopt(node, take("else") ? body({"endfor"}) : Node());
    expect("endfor");
    return node;
  }

  Node set_statement() {
    Node node = make(Syntax::kSet, "", targets());
    adopt(node, take("=") ? expression_list() : filtered_body(take("|"), "endset"));
    return node;
  }

  Node macro_statement() {
    Node node = make(Syntax::kMacro, expect_name());
    expect("(");
    while (!take(")")) {
      const std::string name = expect_name();
      adopt(node, make(Syntax::kKeyword, name, take("=") ? expression() : Node()));
      if (!sees(")")) expect(",");
    }
    adopt(node, closed_body("endmacro"));
    return node;
  }

  // The filters come before the body in the source, but take it as their input.
  Node filtered_body(bool has_filter, std::string_view closer) {
    std::vector<Node> filters;
    for (; has_filter; has_filter = take("|")) filters.push_back(filter(Node()));
    Node input = make(Syntax::kCapture, "", closed_body(closer));
    for (Node& applied : filters) {
      Node node = make(Syntax::kFilter, applied.name, std::move(input));
      for (std::size_t i = 1; i < applied.children.size(); ++i) {
        adopt(node, std::move(applied.children[i]));
      }
      input = std::move(node);
    }
    return input;
  }

  Node targets() {
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    Node first = target();
    if (!sees(",")) return first;
    Node tuple = make(Syntax::kTuple, "", std::move(first));
    while (take(",") && !sees(")")) adopt(tuple, target());
    return tuple;
  }

  Node target() {
    if (take("(")) {
      Node inside = targets();
      expect(")");
      return inside;
    }
    Node variable = make(Syntax::kVariable, expect_name());
    return take(".") ? make(Syntax::kAttribute, expect_name(), std::move(variable))
                     : std::move(variable);
  }

  std::size_t depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source) {
  return StatementParser(source).sequence({});
}

}  // namespace diemux::jinja
