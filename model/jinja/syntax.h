#pragma once

// A parsed template.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/jinja/value.h"

namespace diemux::jinja {

// Each kind's comment lists its children. An optional child that is absent is kAbsent.
enum class Syntax : std::uint8_t {
  kAbsent,
  kLiteral,
  kVariable,
  kList,         // items
  kTuple,        // items
  kDict,         // keys and values, alternating
  kAttribute,    // object
  kIndex,        // object, index
  kSlice,        // object, start, stop, step
  kCall,         // callee, arguments
  kFilter,       // input, arguments
  kTest,         // input, arguments
  kKeyword,      // value: a named argument, or a macro's parameter with its default
  kSpread,       // mapping: named arguments, as in f(**a)
  kNot,          // operand
  kAnd,          // left, right
  kOr,           // left, right
  kArithmetic,   // left, right
  kComparison,   // first operand, then one kKeyword for each operator and its right side
  kConditional,  // condition, then, else
  kCapture,      // body: evaluates to what the body prints

  kSequence,  // statements
  kPrint,     // value
  kIf,        // conditions and bodies, alternating
  kFor,       // target, items, condition, body, else
  kSet,       // target, value
  kMacro,     // parameters, body
  kScope,     // body
  kBreak,
  kContinue,
};

struct Node {
  Syntax syntax = Syntax::kAbsent;
  std::uint32_t line = 0;
  std::uint32_t height = 0;
  std::string name;  // Or the operator.
  Value literal;
  std::vector<Node> children;

  const Node& operator[](std::size_t index) const { return children[index]; }
  bool is_absent() const { return syntax == Syntax::kAbsent; }
};

Node parse(std::string_view source);

}  // namespace diemux::jinja
