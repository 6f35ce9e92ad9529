#pragma once

// Follows a reply through its grammar, a byte at a time. States are made as bytes lead to them, so
// the cost goes by what is written, and not by all that could be.

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "model/grammar/reply_grammar.h"
#include "model/grammar/states.h"

namespace diemux::grammar {

// For one thread at a time. Anything may throw what States and work::check() do.
class Machine {
 public:
  explicit Machine(const ReplyGrammar& grammar) : grammar_(grammar), rules_(grammar.rules) {}

  StateId start_of_reply();
  StateId start_of_value(NodeId node);
  bool can_end(StateId state) const { return states_.can_end(state); }

  // For a byte that has been written.
  StateId follow(StateId state, std::uint8_t byte) { return step(state, byte, /*is_exact=*/true); }
  // For one that might be. It forgets how a new key is spelled, or each token would need a state.
  StateId peek(StateId state, std::uint8_t byte) {
    const StateId known = states_.successor(state, byte);
    return known != States::kUnknown ? known : learn(state, byte);
  }
  // A state that allows the same next `bytes` bytes, and is more likely to have been seen.
  StateId likeness(StateId state, std::size_t bytes);

  bool is_cluttered() const { return states_.bytes() > clutter_bytes_; }
  // Drops all states but those in these lists, and gives them new numbers.
  void tidy(std::initializer_list<std::span<StateId>> kept);

 private:
  static constexpr std::size_t kSpareBytes = 6 << 20;

  // One byte's effect on one reading.
  struct Move {
    std::uint8_t byte;
    bool is_exact;
    StateId after;
    Readings& out;
  };

  // machine.cpp
  StateId learn(StateId state, std::uint8_t byte);
  StateId step(StateId state, std::uint8_t byte, bool is_exact);
  void step(const Frame& frame, Move move);
  void resume(StateId state, Readings& out) const;
  StateId state_of(Frame frame, StateId after);
  StateId end() { return state_of({}, kDead); }
  // It is dead if `after` is.
  StateId literal(std::string_view text, StateId after, std::uint8_t spaces = 0);

  // json_steps.cpp
  static std::uint8_t spaces_at(std::uint8_t depth);
  StateId value(NodeId node, std::uint8_t depth, StateId after, Quoting quoting = Quoting::kJson);
  void begin_value(const Frame& before, Shape shape, Move move);
  void step_number(Frame number, Move move);
  void step_string(Frame string, Move move);
  StateId next_item(Frame array, StateId after);
  void step_array(const Frame& array, Move move);
  void step_one_of(Frame choice, Move move);
  bool read_text(Frame& frame, std::uint8_t byte, bool is_exact) const;
  bool take_char(Frame& frame, char32_t character, bool is_exact) const;
  TextGuide guide_of(const Frame& frame) const;

  // object_steps.cpp
  Frame empty_object(std::uint32_t rule, std::uint8_t depth, bool is_xml) const;
  bool is_complete(const Frame& object) const;
  StateId next_key(const Frame& object, StateId after);
  StateId start_of_key(const Frame& object, StateId after);
  void step_object(const Frame& object, Move move);
  void step_key(Frame key, Move move);
  char end_of_key(const Frame& key) const;
  void continue_key(Frame key, Move move);
  bool has_room(const Frame& object, bool is_required) const;
  bool can_take_name(const Frame& key, std::uint32_t name) const;
  bool can_become_key(const Frame& key) const;
  bool is_spelled(const Frame& key) const;
  void spell(Frame& key, char32_t character, bool is_exact) const;
  std::optional<NodeId> finish_key(Frame& key) const;

  // xml_steps.cpp
  std::vector<Shape> shapes_without_one_of(NodeId node) const;
  StateId parameters(NodeId node, StateId after);
  StateId between_parameters(const Frame& object, StateId after);
  StateId value_ends(const Frame& object, StateId after);
  void begin_parameter(const Frame& before, Move move);
  void step_raw_string(Frame string, Move move);
  void try_value_ends(const Frame& string, Move move);

  // reply_steps.cpp
  StateId answer();
  StateId prose();
  StateId call();
  StateId call_head();
  StateId after_name(NodeId arguments);
  StateId after_call();
  StateId words(std::initializer_list<std::string_view> texts, StateId after);
  StateId maybe(std::initializer_list<std::string_view> texts, StateId after);
  void step_thought(Frame thought, Move move);
  void step_prose(Frame text, Move move);
  void step_llama_start(Frame text, Move move);
  void step_call_head(Move move);
  void step_tool_name(const Frame& name, Move move);

  // harmony_steps.cpp
  StateId harmony_reply();
  StateId harmony_answer();
  StateId harmony_aside(std::string_view channel, StateId next);
  StateId harmony_arguments(NodeId arguments);
  StateId harmony_body(StateId after);

  bool is(chat::CallSyntax syntax) const { return grammar_.call_syntax == syntax; }

  const ReplyGrammar& grammar_;
  const Rules& rules_;
  States states_;
  std::size_t clutter_bytes_ = kSpareBytes;
};

}  // namespace diemux::grammar
