#include "model/grammar/reply_grammar.h"

#include <fmt/core.h>

#include <algorithm>

#include "model/chat/markers.h"
#include "model/chat/scanning.h"
#include "model/chat/unfit.h"
#include "model/grammar/schema.h"

namespace diemux::grammar {
namespace {

using chat::CallSyntax;

NodeId add_exactly(Rules& rules, const std::string& schema, Root root, Allowance& allowance,
                   std::string_view subject) {
  try {
    return add_schema(rules, schema, root, Rigor::kExact, allowance);
  } catch (const Unenforceable& error) {
    throw text::InputError(fmt::format("{} cannot be enforced: {}", subject, error.what()));
  }
}

// Strict tools come first, so that no other uses up what they need.
void add_tools(ReplyGrammar& grammar, const Constraint& constraint, const chat::ReplyFormat& format,
               Allowance& allowance) {
  Allowance own;
  const NodeId any_object = add_schema(grammar.rules, "{}", Root::kArguments, Rigor::kExact, own);
  const auto add_loosely = [&](const chat::Tool& tool) {
    try {
      return add_schema(grammar.rules, tool.parameters, Root::kArguments, Rigor::kBestEffort,
                        allowance);
    } catch (const Unenforceable&) {
      return any_object;
    }
  };
  for (const bool strict : {true, false}) {
    for (const chat::Tool& tool : format.tools) {
      const bool is_wanted = constraint.only_tool.empty() || constraint.only_tool == tool.name;
      if (tool.strict != strict || !is_wanted) continue;
      grammar.tools[tool.name] =
          strict ? add_exactly(grammar.rules, tool.parameters, Root::kArguments, allowance,
                               fmt::format("the schema of the tool '{}'", tool.name))
                 : add_loosely(tool);
    }
  }
  if (!grammar.tools.empty()) return;
  throw chat::Unfit(
      chat::Part::kToolChoice,
      fmt::format("names '{:.256}', which is not among the tools", constraint.only_tool));
}

void add_triggers(ReplyGrammar& grammar) {
  const std::string_view opener = chat::call_opener(grammar.call_syntax);
  if (!opener.empty()) grammar.triggers.emplace(opener, "");
  for (const auto& [name, node] : grammar.tools) {
    if (grammar.call_syntax == CallSyntax::kQwenXml) {
      grammar.triggers.emplace(fmt::format("{}{}>", chat::kFunctionOpen, name), name);
    }
    if (grammar.call_syntax != CallSyntax::kLlama3) continue;
    for (const std::string_view start : chat::kLlamaCallStarts) {
      grammar.triggers.emplace(chat::without_spaces(fmt::format("{}{}\"", start, name)), name);
    }
  }
}

}  // namespace

std::shared_ptr<const ReplyGrammar> describe_replies(const Constraint& constraint,
                                                     const chat::ReplyFormat& format) {
  const bool must_call = constraint.require_call || !constraint.only_tool.empty();
  const bool has_tools = !format.tools.empty();
  if (must_call && !has_tools) {
    throw chat::Unfit(chat::Part::kToolChoice, "asks for a call, but there are no tools");
  }
  const bool is_llama = format.call_syntax == CallSyntax::kLlama3;
  const bool limits_calls = std::ranges::any_of(format.tools, &chat::Tool::strict) ||
                            (has_tools && !constraint.parallel_calls && !is_llama);
  if (!must_call && !constraint.json_schema && !limits_calls) return nullptr;

  const auto grammar = std::make_shared<ReplyGrammar>();
  grammar->reasoning = format.reasoning;
  grammar->thought = format.thought;
  grammar->call_syntax = format.call_syntax;
  grammar->allows_leading_space = format.drop_leading_space;
  grammar->allows_prose = !must_call && !constraint.json_schema;
  // Llama 3's template cannot show it two calls in one turn.
  grammar->has_one_call = !constraint.parallel_calls || !constraint.only_tool.empty() || is_llama;
  Allowance allowance;
  if (constraint.json_schema && !must_call) {
    grammar->answer = add_exactly(grammar->rules, *constraint.json_schema, Root::kAnswer, allowance,
                                  "the JSON schema");
  }
  if (has_tools) add_tools(*grammar, constraint, format, allowance);
  if (grammar->allows_prose) add_triggers(*grammar);
  return grammar;
}

}  // namespace diemux::grammar
