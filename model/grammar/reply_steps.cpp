// What stands around the values: reasoning, prose, and the markup of calls.

#include "model/chat/markers.h"
#include "model/chat/scanning.h"
#include "model/grammar/machine.h"

namespace diemux::grammar {
namespace {

using chat::CallSyntax;
using Kind = Frame::Kind;

bool begins_trigger(const ReplyGrammar& grammar, std::string_view text) {
  const auto found = grammar.triggers.lower_bound(text);
  return found != grammar.triggers.end() && found->first.starts_with(text);
}

// Keeps in `tail` the text that may be the start of a marker. False for a mark that is none of
// them.
template <typename IsBegun>
bool watch(std::string& tail, std::uint8_t byte, IsBegun is_begun) {
  tail += static_cast<char>(byte);
  for (; !tail.empty() && !is_begun(tail); tail.erase(0, 1)) {
    if (chat::is_mark(tail)) return false;
  }
  return true;
}

}  // namespace

StateId Machine::start_of_reply() {
  if (is(CallSyntax::kHarmony)) return harmony_reply();
  StateId start = answer();
  if (grammar_.reasoning != chat::Reasoning::kNone) {
    const StateId thought =
        state_of({.kind = Kind::kThought},
                 states_.any_of({start, literal("\n", start), literal("\n\n", start)}));
    start = grammar_.reasoning == chat::Reasoning::kOpen
                ? thought
                : states_.any_of({start, literal(grammar_.thought.open, thought)});
  }
  // GLM-4.5 begins with a line break.
  if (is(CallSyntax::kGlm)) start = maybe({"\n"}, start);
  return grammar_.allows_leading_space ? maybe({" "}, start) : start;
}

StateId Machine::answer() {
  if (!grammar_.allows_prose) {
    return states_.any_of({grammar_.answer ? start_of_value(*grammar_.answer) : kDead,
                           grammar_.tools.empty() ? kDead : call()});
  }
  if (grammar_.call_syntax != CallSyntax::kLlama3) return prose();
  return states_.any_of({end(), state_of({.kind = Kind::kLlamaStart}, kDead)});
}

StateId Machine::prose() {
  return states_.any_of({end(), state_of({.kind = Kind::kProse}, kDead)});
}

StateId Machine::call() {
  if (is(CallSyntax::kLlama3)) return call_head();
  return literal(chat::call_opener(grammar_.call_syntax), call_head());
}

// From after the opening tag.
StateId Machine::call_head() {
  const bool is_qwen = is(CallSyntax::kQwenXml) || is(CallSyntax::kQwenJson);
  const StateId head = state_of(
      {.kind = Kind::kCallHead, .spaces = is_qwen ? spaces_at(0) : std::uint8_t{0}}, kDead);
  return is(CallSyntax::kGemma) ? literal(chat::kGemmaCallLabel, head) : head;
}

StateId Machine::after_name(NodeId arguments) {
  if (is(CallSyntax::kQwenXml) || is(CallSyntax::kGlm)) return parameters(arguments, after_call());
  if (is(CallSyntax::kHarmony)) return harmony_arguments(arguments);
  if (is(CallSyntax::kMistral)) {
    return literal(chat::kMistralArguments, value(arguments, 0, after_call()));
  }
  if (is(CallSyntax::kGemma)) {
    return value(arguments, 0, literal(chat::kGemmaCallClose, after_call()), Quoting::kMarks);
  }
  if (grammar_.call_syntax == CallSyntax::kLlama3) {
    return words({",", R"("parameters")", ":"}, value(arguments, 0, words({"}"}, end())));
  }
  return words({",", R"("arguments")", ":"},
               value(arguments, 0, words({"}", chat::kCallClose}, after_call())));
}

StateId Machine::after_call() {
  if (grammar_.has_one_call) return end();
  if (grammar_.allows_prose) return prose();
  return states_.any_of({end(), call(), literal("\n", call()), literal("\n\n", call())});
}

// White space may come before each.
StateId Machine::words(std::initializer_list<std::string_view> texts, StateId after) {
  for (auto text = std::rbegin(texts); text != std::rend(texts); ++text) {
    after = literal(*text, after, spaces_at(0));
  }
  return after;
}

// All of them, or none.
StateId Machine::maybe(std::initializer_list<std::string_view> texts, StateId after) {
  StateId start = after;
  for (auto text = std::rbegin(texts); text != std::rend(texts); ++text) {
    start = literal(*text, start);
  }
  return states_.any_of({start, after});
}

// A model that would call a tool before it closes its reasoning has to close it first.
void Machine::step_thought(Frame thought, Move move) {
  const std::string_view close =
      is(CallSyntax::kHarmony) ? chat::kHarmonyEnd : grammar_.thought.close;
  const std::string_view opener =
      grammar_.tools.empty() ? "" : chat::call_opener(grammar_.call_syntax);
  std::string& tail = thought.bytes;
  const auto is_begun = [&](std::string_view text) {
    return close.starts_with(text) || opener.starts_with(text);
  };
  if (!watch(tail, move.byte, is_begun) || (!tail.empty() && tail == opener)) return;
  if (tail == close) return resume(move.after, move.out);
  move.out.push_back({std::move(thought), move.after});
}

void Machine::step_prose(Frame text, Move move) {
  std::string& tail = text.bytes;
  const auto is_begun = [this](std::string_view start) {
    return !is(CallSyntax::kLlama3) && begins_trigger(grammar_, start);
  };
  if (!watch(tail, move.byte, is_begun)) return;
  const auto trigger = grammar_.triggers.find(tail);
  if (trigger == grammar_.triggers.end()) {
    resume(end(), move.out);
    move.out.push_back({std::move(text), kDead});
  } else if (trigger->second.empty()) {
    resume(call_head(), move.out);
  } else {
    resume(after_name(grammar_.tools.at(trigger->second)), move.out);
  }
}

void Machine::step_llama_start(Frame text, Move move) {
  if (static_cast<char>(move.byte) == chat::kMarkByte) return;
  if (!chat::is_space(static_cast<char>(move.byte))) text.bytes += static_cast<char>(move.byte);
  if (const auto found = grammar_.triggers.find(text.bytes); found != grammar_.triggers.end()) {
    return resume(after_name(grammar_.tools.at(found->second)), move.out);
  }
  if (!begins_trigger(grammar_, text.bytes)) return resume(prose(), move.out);
  resume(end(), move.out);
  move.out.push_back({std::move(text), kDead});
}

void Machine::step_call_head(Move move) {
  if (is(CallSyntax::kGlm) || chat::has_marks(grammar_.call_syntax)) {
    for (const auto& [name, arguments] : grammar_.tools) {
      work::check();
      step_tool_name({.kind = Kind::kToolName, .rule = arguments, .bytes = name}, move);
    }
    return;
  }
  const bool is_xml = grammar_.call_syntax == CallSyntax::kQwenXml;
  if (move.byte != (is_xml ? '<' : '{')) return;
  Readings names;
  for (const auto& [name, arguments] : grammar_.tools) {
    work::check();
    names.push_back(
        {{.kind = Kind::kToolName, .rule = arguments, .bytes = name + (is_xml ? '>' : '"')}});
  }
  const StateId name = states_.intern(std::move(names));
  resume(
      is_xml ? literal(chat::kFunctionOpen.substr(1), name) : words({R"("name")", ":", "\""}, name),
      move.out);
}

void Machine::step_tool_name(const Frame& name, Move move) {
  if (name.bytes[0] != static_cast<char>(move.byte)) return;
  if (name.bytes.size() == 1) return resume(after_name(name.rule), move.out);
  move.out.push_back({{.kind = name.kind, .rule = name.rule, .bytes = name.bytes.substr(1)}});
}

}  // namespace diemux::grammar
