#include "model/jinja/template.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "model/jinja/builtins.h"
#include "model/jinja/functions.h"
#include "model/jinja/print.h"

namespace diemux::jinja {
namespace {

using Kind = Value::Kind;

struct Scope;
using ScopePointer = std::shared_ptr<Scope>;

struct Scope {
  ScopePointer parent;
  Variables variables;
};

ScopePointer inside(const ScopePointer& parent) {
  return std::make_shared<Scope>(Scope{parent, {}});
}

struct Macro {
  const Node* definition;
  ScopePointer scope;
};

struct Loop {
  Value items;
  std::size_t index;
};

enum class Flow { kNext, kBreak, kContinue };

Value loop_attribute(const Loop& loop, std::string_view name) {
  const List& items = loop.items.items();
  const std::size_t left = items.size() - loop.index - 1;
  if (name == "index0") return Value(loop.index);
  if (name == "index") return Value(loop.index + 1);
  if (name == "first") return Value(loop.index == 0);
  if (name == "last") return Value(left == 0);
  if (name == "length") return Value(items.size());
  if (name == "revindex0") return Value(left);
  if (name == "revindex") return Value(left + 1);
  if (name == "previtem" && loop.index > 0) return items[loop.index - 1];
  if (name == "nextitem" && left > 0) return items[loop.index + 1];
  return Value::undefined(name);
}

class Interpreter {
 public:
  Interpreter(std::time_t now, Budget budget) : now_(now), budget_(budget) {}

  std::uint32_t line() const { return line_; }

  Flow run(const Node& node, const ScopePointer& scope, Text& out) {
    const Nesting nesting = enter(node);
    switch (node.syntax) {
      case Syntax::kSequence:
        for (const Node& child : node.children) {
          if (const Flow flow = run(child, scope, out); flow != Flow::kNext) return flow;
        }
        break;
      case Syntax::kPrint: {
        const Value value = evaluate(node[0], scope);
        budget_.spend_bytes(value.deep_bytes());
        print(value, out);
        break;
      }
      case Syntax::kIf:
        for (std::size_t i = 0; i < node.children.size(); i += 2) {
          if (evaluate(node[i], scope).is_true()) return run(node[i + 1], scope, out);
        }
        break;
      case Syntax::kFor:
        return run_loop(node, scope, out);
      case Syntax::kSet:
        assign(node[0], evaluate(node[1], scope), scope);
        break;
      case Syntax::kMacro:
        scope->variables[node.name] = keep(Kind::kMacro, macros_, Macro{&node, scope});
        break;
      case Syntax::kScope:
        return run(node[0], inside(scope), out);
      case Syntax::kBreak:
        return Flow::kBreak;
      case Syntax::kContinue:
        return Flow::kContinue;
      default:
        break;
    }
    return Flow::kNext;
  }

 private:
  Nesting enter(const Node& node) {
    if (!node.is_absent()) line_ = node.line;
    budget_.spend_steps(1 + node.name.size() / Budget::kBytesPerStep);
    return {depth_, kMaxEvaluationDepth};
  }

  // What is kept lives until the rendering ends, so it costs more than a step.
  template <typename Object>
  Value keep(Kind kind, std::vector<Object>& table, Object object) {
    budget_.spend_steps(8);
    table.push_back(std::move(object));
    return Value::handle(kind, table.size() - 1);
  }

  Value paid_for(Value value) {
    budget_.spend_bytes(value.shallow_bytes());
    return value;
  }

  Value loop_items(const Node& node, const ScopePointer& scope) {
    const Value source = evaluate(node[1], scope);
    Value items = iterate(source);
    if (!source.is_array()) budget_.spend_steps(4 * items.items().size());
    if (node[2].is_absent()) return items;
    List kept;
    for (const Value& item : items.items()) {
      const ScopePointer trial = inside(scope);
      assign(node[0], item, trial);
      if (evaluate(node[2], trial).is_true()) kept.push_back(item);
    }
    return Value(std::move(kept));
  }

  Flow run_loop(const Node& node, const ScopePointer& scope, Text& out) {
    const Value items = loop_items(node, scope);
    if (!items.is_true()) return run(node[4], inside(scope), out);
    const Value loop = keep(Kind::kLoop, loops_, Loop{items, 0});
    for (std::size_t index = 0; index < items.items().size(); ++index) {
      loops_[loop.handle_number()].index = index;
      // What one pass sets is gone in the next.
      const ScopePointer pass = inside(scope);
      pass->variables["loop"] = loop;
      assign(node[0], items.items()[index], pass);
      if (run(node[3], pass, out) == Flow::kBreak) break;
    }
    return Flow::kNext;
  }

  void assign(const Node& target, const Value& value, const ScopePointer& scope) {
    budget_.spend_steps(1);
    if (target.syntax == Syntax::kVariable) {
      scope->variables[target.name] = value;
    } else if (target.syntax == Syntax::kAttribute) {
      const Value object = evaluate(target[0], scope);
      if (!object.is(Kind::kNamespace)) object.reject("a namespace");
      namespaces_[object.handle_number()][target.name] = value;
    } else {
      const Value parts = iterate(value);
      if (parts.items().size() != target.children.size()) {
        throw Error(fmt::format("cannot unpack {} values into {} names", parts.items().size(),
                                target.children.size()));
      }
      for (std::size_t i = 0; i < target.children.size(); ++i) {
        assign(target[i], parts.items()[i], scope);
      }
    }
  }

  Value evaluate(const Node& node, const ScopePointer& scope) {
    const Nesting nesting = enter(node);
    switch (node.syntax) {
      case Syntax::kLiteral:
        return node.literal;
      case Syntax::kVariable:
        return look_up(node.name, scope.get());
      case Syntax::kList:
      case Syntax::kTuple:
      case Syntax::kDict:
        return paid_for(collection(node, scope));
      case Syntax::kAttribute:
        return attribute(evaluate(node[0], scope), node.name);
      case Syntax::kIndex:
      case Syntax::kSlice:
        return subscript(node, scope);
      case Syntax::kCall:
      case Syntax::kFilter:
      case Syntax::kTest:
        return invoke(node, scope);
      case Syntax::kNot:
        return Value(!evaluate(node[0], scope).is_true());
      case Syntax::kAnd:
      case Syntax::kOr: {
        const Value left = evaluate(node[0], scope);
        return left.is_true() == (node.syntax == Syntax::kOr) ? left : evaluate(node[1], scope);
      }
      case Syntax::kArithmetic: {
        const Value left = evaluate(node[0], scope);
        return paid_for(arithmetic(node.name, left, evaluate(node[1], scope)));
      }
      case Syntax::kComparison:
        return Value(comparison(node, scope));
      case Syntax::kConditional:
        return evaluate(node[evaluate(node[0], scope).is_true() ? 1 : 2], scope);
      case Syntax::kCapture:
        return capture(node[0], inside(scope));
      default:
        return {};
    }
  }

  static Value look_up(const std::string& name, const Scope* scope) {
    for (; scope != nullptr; scope = scope->parent.get()) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    return is_function(name) ? Value::function(name) : Value::undefined(name);
  }

  Value collection(const Node& node, const ScopePointer& scope) {
    List items;
    for (const Node& child : node.children) items.push_back(evaluate(child, scope));
    if (node.syntax != Syntax::kDict) {
      return Value(std::move(items), node.syntax == Syntax::kList ? Kind::kList : Kind::kTuple);
    }
    Dict entries;
    for (std::size_t i = 0; i < items.size(); i += 2) {
      budget_.spend_steps(entries.size() / 4);
      set_entry(entries, items[i], items[i + 1]);
    }
    return Value(std::move(entries));
  }

  Value attribute(const Value& object, const std::string& name) {
    if (!object.is(Kind::kLoop) && !object.is(Kind::kNamespace)) {
      return get_attribute(object, name, budget_);
    }
    budget_.spend_bytes(name.size());
    if (object.is(Kind::kLoop)) return loop_attribute(loops_[object.handle_number()], name);
    const Variables& members = namespaces_[object.handle_number()];
    const auto found = members.find(name);
    return found != members.end() ? found->second : Value::undefined(name);
  }

  Value subscript(const Node& node, const ScopePointer& scope) {
    const Value object = evaluate(node[0], scope);
    const Value key = evaluate(node[1], scope);
    if (node.syntax == Syntax::kSlice) {
      const Value stop = evaluate(node[2], scope);
      return get_slice(paid_for(object), key, stop, evaluate(node[3], scope));
    }
    if (object.is(Kind::kLoop) || object.is(Kind::kNamespace)) {
      return attribute(object, key.text().bytes());
    }
    return get_item(object, key, budget_);
  }

  bool comparison(const Node& node, const ScopePointer& scope) {
    Value left = evaluate(node[0], scope);
    for (std::size_t i = 1; i < node.children.size(); ++i) {
      Value right = evaluate(node[i][0], scope);
      if (!compare(node[i].name, left, right, budget_)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value capture(const Node& body, const ScopePointer& scope) {
    Text text;
    run(body, scope, text);
    return Value(std::move(text));
  }

  Value invoke(const Node& node, const ScopePointer& scope) {
    const Value subject = evaluate(node[0], scope);
    Arguments arguments{{}, {}, budget_};
    for (std::size_t i = 1; i < node.children.size(); ++i) {
      if (node[i].syntax == Syntax::kKeyword) {
        arguments.named.emplace_back(Text(node[i].name), evaluate(node[i][0], scope));
      } else if (node[i].syntax == Syntax::kSpread) {
        const Value more = paid_for(evaluate(node[i][0], scope));
        arguments.named.insert(arguments.named.end(), more.entries().begin(), more.entries().end());
      } else {
        arguments.positional.push_back(evaluate(node[i], scope));
      }
      // This also bounds the recursion of map('map', 'map', ...).
      if (arguments.positional.size() + arguments.named.size() > kMaxArguments) {
        throw Error(fmt::format("a call has over {} arguments", kMaxArguments));
      }
    }
    if (node.syntax == Syntax::kFilter) return apply_filter(node.name, subject, arguments);
    if (node.syntax == Syntax::kTest) return Value(apply_test(node.name, subject, arguments));
    return call(subject, arguments);
  }

  Value call(const Value& callee, const Arguments& arguments) {
    if (callee.is(Kind::kMacro)) return call_macro(callee.handle_number(), arguments);
    if (callee.is(Kind::kMethod)) {
      return paid_for(call_method(callee.bound_object(), callee.name(), arguments));
    }
    if (!callee.is(Kind::kFunction)) callee.reject("something to call");
    Value result = paid_for(call_function(callee.name(), arguments, now_));
    if (callee.name() != "namespace") return result;
    Variables members;
    for (const auto& [key, value] : result.entries()) members[key.text().bytes()] = value;
    return keep(Kind::kNamespace, namespaces_, std::move(members));
  }

  Value call_macro(std::size_t number, const Arguments& arguments) {
    const Node& definition = *macros_[number].definition;
    const ScopePointer scope = inside(macros_[number].scope);
    std::size_t used = 0;
    for (std::size_t i = 0; i + 1 < definition.children.size(); ++i) {
      const Node& parameter = definition[i];
      const Value* given = arguments.find(i, parameter.name);
      used += given != nullptr;
      const Value value = given != nullptr ? *given : evaluate(parameter[0], scope);
      scope->variables[parameter.name] = value;
    }
    if (used != arguments.positional.size() + arguments.named.size()) {
      throw Error(fmt::format("the macro '{}' does not take these arguments", definition.name));
    }
    return capture(definition.children.back(), scope);
  }

  std::time_t now_;
  Budget budget_;
  std::size_t depth_ = 0;
  std::uint32_t line_ = 1;
  std::vector<Variables> namespaces_;
  std::vector<Macro> macros_;
  std::vector<Loop> loops_;
};

bool mentions(const Node& node, std::string_view name) {
  return (node.syntax == Syntax::kVariable && node.name == name) ||
         std::any_of(node.children.begin(), node.children.end(),
                     [name](const Node& child) { return mentions(child, name); });
}

}  // namespace

Text Template::render(Variables variables, std::time_t now, Budget budget) const {
  Interpreter interpreter(now, budget);
  Text out;
  try {
    interpreter.run(root_, std::make_shared<Scope>(Scope{nullptr, std::move(variables)}), out);
  } catch (const Rejection&) {
    throw;
  } catch (const Error& error) {
    throw Error(fmt::format("line {}: {}", interpreter.line(), error.what()));
  }
  return out;
}

bool Template::mentions_variable(std::string_view name) const {
  return mentions(root_, name);
}

}  // namespace diemux::jinja
