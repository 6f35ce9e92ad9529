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

}  // namespace

StateId Machine::start_of_reply() {
  StateId start = answer();
  if (grammar_.reasoning != chat::Reasoning::kNone) {
    const StateId thought =
        state_of({.kind = Kind::kThought},
                 states_.any_of({start, literal("\n", start), literal("\n\n", start)}));
    start = grammar_.reasoning == chat::Reasoning::kOpen
                ? thought
                : states_.any_of({start, literal(chat::kThinkOpen, thought)});
  }
  return grammar_.allows_leading_space ? states_.any_of({start, literal(" ", start)}) : start;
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
  const bool is_llama = grammar_.call_syntax == CallSyntax::kLlama3;
  const StateId head = state_of({.kind = Kind::kCallHead, .spaces = spaces_at(0)}, kDead);
  return is_llama ? state_of({.kind = Kind::kCallHead}, kDead) : literal(chat::kCallOpen, head);
}

StateId Machine::after_name(NodeId arguments) {
  if (grammar_.call_syntax == CallSyntax::kQwenXml) return parameters(arguments, after_call());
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

// A model that would call a tool before it closes its reasoning has to close it first.
void Machine::step_thought(Frame thought, Move move) {
  std::string& tail = thought.bytes;
  tail += static_cast<char>(move.byte);
  if (tail == chat::kThinkClose) return resume(move.after, move.out);
  if (tail == chat::kCallOpen && !grammar_.tools.empty()) return;
  while (!chat::kThinkClose.starts_with(tail) && !chat::kCallOpen.starts_with(tail)) {
    tail.erase(0, 1);
  }
  move.out.push_back({std::move(thought), move.after});
}

void Machine::step_prose(Frame text, Move move) {
  std::string& tail = text.bytes;
  if (grammar_.call_syntax != CallSyntax::kLlama3) tail += static_cast<char>(move.byte);
  while (!begins_trigger(grammar_, tail)) tail.erase(0, 1);
  const auto trigger = grammar_.triggers.find(tail);
  if (trigger == grammar_.triggers.end()) {
    resume(end(), move.out);
    move.out.push_back({std::move(text), kDead});
  } else if (trigger->second.empty()) {
    resume(states_[call()][0].after, move.out);
  } else {
    resume(after_name(grammar_.tools.at(trigger->second)), move.out);
  }
}

void Machine::step_llama_start(Frame text, Move move) {
  if (!chat::is_space(static_cast<char>(move.byte))) text.bytes += static_cast<char>(move.byte);
  if (const auto found = grammar_.triggers.find(text.bytes); found != grammar_.triggers.end()) {
    return resume(after_name(grammar_.tools.at(found->second)), move.out);
  }
  if (!begins_trigger(grammar_, text.bytes)) return resume(prose(), move.out);
  resume(end(), move.out);
  move.out.push_back({std::move(text), kDead});
}

void Machine::step_call_head(Move move) {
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
