// The values of Qwen's XML form, and of GLM's. A string is not escaped, so it ends where
// chat::value_ends() says.

#include <algorithm>
#include <set>

#include "model/chat/markers.h"
#include "model/grammar/machine.h"

namespace diemux::grammar {
namespace {

using chat::CallSyntax;
using Kind = Frame::Kind;

// A model that closes a value too early is stopped here, or the tag would become part of the value.
std::string_view start_of_close(CallSyntax syntax) {
  return syntax == CallSyntax::kGlm ? "</arg" : "\n</par";
}

// Keeps in `tail` the text that may be the start of an end. Returns the end that is complete.
std::string_view watch_for_end(std::string& tail, char byte, CallSyntax syntax) {
  tail += byte;
  const std::string_view found = chat::value_end_of(tail, syntax);
  const auto is_begun = [&tail](std::string_view end) { return end.starts_with(tail); };
  while (std::ranges::none_of(chat::value_ends(syntax), is_begun)) tail.erase(0, 1);
  return found;
}

// Whether the parser would find just this end, and not take some of the value for part of one.
bool is_found_as_such(std::string tail, std::string_view end, CallSyntax syntax) {
  for (const char byte : end) {
    const std::string_view found = watch_for_end(tail, byte, syntax);
    if (!found.empty()) return found == end;
  }
  return false;
}

}  // namespace

// Options cannot be counted here, since a value has several readings. The parser checks the call.
std::vector<Shape> Machine::shapes_without_one_of(NodeId node) const {
  std::vector<Shape> shapes;
  std::vector<NodeId> pending{node};
  std::set<NodeId> seen;
  while (!pending.empty()) {
    work::check();
    const std::vector<Shape>& own = rules_.nodes[pending.back()];
    pending.pop_back();
    for (const Shape shape : own) {
      if (shape.type != Type::kOneOf) shapes.push_back(shape);
      if (shape.type != Type::kOneOf) continue;
      for (const NodeId option : rules_.one_ofs[shape.rule].options) {
        if (seen.insert(option).second) pending.push_back(option);
      }
    }
  }
  return shapes;
}

// From after the function's tag. `after` follows the whole call.
StateId Machine::parameters(NodeId node, StateId after) {
  std::vector<StateId> starts;
  for (const Shape shape : shapes_without_one_of(node)) {
    starts.push_back(between_parameters(empty_object(shape.rule, 1, /*is_xml=*/true), after));
  }
  return states_.any_of(std::move(starts));
}

StateId Machine::between_parameters(const Frame& object, StateId after) {
  if (is(CallSyntax::kGlm)) {
    return states_.any_of({words({chat::kKeyOpen}, next_key(object, after)),
                           words({chat::kCallClose}, is_complete(object) ? after : kDead)});
  }
  return states_.any_of(
      {words({chat::kParameterOpen}, next_key(object, after)),
       words({chat::kFunctionClose, chat::kCallClose}, is_complete(object) ? after : kDead)});
}

StateId Machine::value_ends(const Frame& object, StateId after) {
  if (is(CallSyntax::kGlm)) return literal(chat::kValueClose, between_parameters(object, after));
  const StateId key = next_key(object, after);
  const StateId done = is_complete(object) ? after : kDead;
  std::vector<StateId> ends;
  for (const std::string_view end : chat::kValueEnds) {
    ends.push_back(literal(end, end.ends_with(chat::kParameterOpen) ? key
                                : end.ends_with(chat::kCallClose)   ? done
                                : end.ends_with(chat::kFunctionClose)
                                    ? words({chat::kCallClose}, done)
                                    : between_parameters(object, after)));
  }
  return states_.any_of(std::move(ends));
}

// A line break after Qwen's tag is no part of the value. Any value but a string is JSON.
void Machine::begin_parameter(const Frame& before, Move move) {
  const bool is_layout = move.byte == '\n' && before.bytes.empty() && !is(CallSyntax::kGlm);
  for (const Shape shape : shapes_without_one_of(before.rule)) {
    if (shape.type != Type::kString) {
      begin_value(before, shape, move);
      continue;
    }
    const TextGuide guide(rules_.texts[shape.rule]);
    const Frame string{.kind = Kind::kRawString,
                       .is_xml = true,
                       .is_too_early = !before.bytes.empty() && !guide.can_end(guide.start()),
                       .rule = shape.rule,
                       .text = guide.start(),
                       .bytes = before.bytes};
    is_layout ? try_value_ends(string, move) : step_raw_string(string, move);
  }
  if (is_layout) move.out.emplace_back(Reading{before, move.after}).frame.bytes += '\n';
}

void Machine::step_raw_string(Frame string, Move move) {
  try_value_ends(string, move);
  const std::string_view close = start_of_close(grammar_.call_syntax);
  const auto byte = static_cast<char>(move.byte);
  if (byte == close[0]) string.is_too_early = !guide_of(string).can_end(string.text);
  const bool has_ended = !watch_for_end(string.bytes, byte, grammar_.call_syntax).empty();
  if (!string.bytes.starts_with(close[0])) string.is_too_early = false;
  if (!has_ended && !(string.is_too_early && string.bytes == close) &&
      read_text(string, move.byte, move.is_exact)) {
    move.out.push_back({std::move(string), move.after});
  }
}

void Machine::try_value_ends(const Frame& string, Move move) {
  if (string.partial.is_open() || !guide_of(string).can_end(string.text)) return;
  for (const auto& [end, after] : states_[move.after]) {
    if (end.bytes[0] == static_cast<char>(move.byte) &&
        is_found_as_such(string.bytes, end.bytes, grammar_.call_syntax)) {
      step(end, {move.byte, move.is_exact, after, move.out});
    }
  }
}

}  // namespace diemux::grammar
