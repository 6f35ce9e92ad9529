#include "model/grammar/machine.h"

#include "model/chat/scanning.h"

namespace diemux::grammar {

using Kind = Frame::Kind;

StateId Machine::likeness(StateId state, std::size_t bytes) {
  Readings readings = states_[state];
  for (auto& [frame, after] : readings) {
    if (frame.kind != Kind::kString && frame.kind != Kind::kRawString) continue;
    const TextRule& rule = rules_.texts[frame.rule];
    std::uint32_t& length = frame.text.length;
    if (rule.is_enum || !rule.patterns.empty()) continue;
    if (length >= rule.length.least && rule.length.most - length > bytes)
      length = rule.length.least;
  }
  return states_.intern(std::move(readings));
}

void Machine::tidy(std::initializer_list<std::span<StateId>> kept) {
  States fresh;
  std::unordered_map<StateId, StateId> copies;
  for (const std::span<StateId> list : kept) {
    for (const StateId state : list) fresh.copy(states_, state, copies);
  }
  for (const std::span<StateId> list : kept) {
    for (StateId& state : list) state = copies.at(state);
  }
  states_ = std::move(fresh);
  clutter_bytes_ = states_.bytes() + kSpareBytes;
}

StateId Machine::learn(StateId state, std::uint8_t byte) {
  const StateId next = step(state, byte, /*is_exact=*/false);
  states_.set_successor(state, byte, next);
  return next;
}

StateId Machine::step(StateId state, std::uint8_t byte, bool is_exact) {
  Readings out;
  for (const auto& [frame, after] : states_[state]) {
    work::check();
    step(frame, {byte, is_exact, after, out});
    states_.require_room(out.size() * sizeof(Reading));
  }
  return out.empty() ? kDead : states_.intern(std::move(out));
}

void Machine::step(const Frame& frame, Move move) {
  if (frame.spaces > 0 && chat::is_space(static_cast<char>(move.byte))) {
    --move.out.emplace_back(Reading{frame, move.after}).frame.spaces;
    return;
  }
  switch (frame.kind) {
    case Kind::kEnd:
      return;
    case Kind::kLiteral:
      if (frame.bytes[0] != static_cast<char>(move.byte)) return;
      if (frame.bytes.size() == 1) return resume(move.after, move.out);
      return move.out.push_back({{.kind = frame.kind, .bytes = frame.bytes.substr(1)}, move.after});
    case Kind::kValue:
      for (const Shape shape : rules_.nodes[frame.rule]) begin_value(frame, shape, move);
      return;
    case Kind::kNumber:
      return step_number(frame, move);
    case Kind::kString:
      return step_string(frame, move);
    case Kind::kArray:
      return step_array(frame, move);
    case Kind::kObject:
      return step_object(frame, move);
    case Kind::kKey:
      return step_key(frame, move);
    case Kind::kOneOf:
      return step_one_of(frame, move);
    case Kind::kParameter:
      return begin_parameter(frame, move);
    case Kind::kRawString:
      return step_raw_string(frame, move);
    case Kind::kThought:
      return step_thought(frame, move);
    case Kind::kProse:
      return step_prose(frame, move);
    case Kind::kLlamaStart:
      return step_llama_start(frame, move);
    case Kind::kCallHead:
      return step_call_head(move);
    case Kind::kToolName:
      return step_tool_name(frame, move);
  }
}

void Machine::resume(StateId state, Readings& out) const {
  out.insert(out.end(), states_[state].begin(), states_[state].end());
}

StateId Machine::state_of(Frame frame, StateId after) {
  return states_.intern({{std::move(frame), after}});
}

StateId Machine::literal(std::string_view text, StateId after, std::uint8_t spaces) {
  if (after == kDead || text.empty()) return after;
  return state_of({.kind = Kind::kLiteral, .spaces = spaces, .bytes = std::string(text)}, after);
}

}  // namespace diemux::grammar
