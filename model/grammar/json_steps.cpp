// The values of JSON, apart from objects.

#include <algorithm>
#include <utility>

#include "model/chat/markers.h"
#include "model/grammar/machine.h"

namespace diemux::grammar {
namespace {

using Kind = Frame::Kind;

// The reply's parser reads this, and a client can send it back.
constexpr std::uint8_t kMaxDepth = 64;

std::string_view quote_of(Quoting quoting) {
  return quoting == Quoting::kMarks ? chat::kGemmaQuote : "\"";
}

}  // namespace

// Enough to indent by. Without a bound, a model that is pushed off its course pads forever.
std::uint8_t Machine::spaces_at(std::uint8_t depth) {
  return std::min(20 + 8 * depth, UINT8_MAX);
}

StateId Machine::start_of_value(NodeId node) {
  return state_of({.kind = Kind::kValue, .rule = node}, end());
}

StateId Machine::value(NodeId node, std::uint8_t depth, StateId after, Quoting quoting) {
  return state_of({.kind = Kind::kValue,
                   .spaces = spaces_at(depth),
                   .depth = depth,
                   .quoting = quoting,
                   .rule = node},
                  after);
}

void Machine::begin_value(const Frame& before, Shape shape, Move move) {
  const Quoting quoting = before.quoting;
  const bool is_gemma = quoting == Quoting::kMarks;
  // Some templates print earlier calls as Python does, and the model follows suit.
  const auto begin_word = [&](std::string_view json, std::string_view python) {
    if (move.byte == json[0]) resume(literal(json.substr(1), move.after), move.out);
    if (move.byte == python[0] && (before.is_xml || is_gemma)) {
      resume(literal(python.substr(1), move.after), move.out);
    }
  };
  const auto depth = static_cast<std::uint8_t>(before.depth + 1);
  const auto open = [&](std::string_view close, bool can_be_empty, StateId first_member) {
    // No white space can come before a bare key, so it would leave the model no choice.
    const std::uint8_t spaces = is_gemma && close == "}" ? 0 : spaces_at(depth);
    if (can_be_empty) resume(literal(close, move.after, spaces), move.out);
    resume(first_member, move.out);
  };
  if (shape.type == Type::kNull) begin_word("null", "None");
  if (shape.type == Type::kTrue) begin_word("true", "True");
  if (shape.type == Type::kFalse) begin_word("false", "False");
  if (shape.type == Type::kNumber) step_number({.kind = Kind::kNumber, .rule = shape.rule}, move);
  if (shape.type == Type::kString && static_cast<char>(move.byte) == quote_of(quoting)[0]) {
    const TextCursor start = TextGuide(rules_.texts[shape.rule]).start();
    const Frame string{
        .kind = Kind::kString, .quoting = quoting, .rule = shape.rule, .text = start};
    resume(literal(quote_of(quoting).substr(1), state_of(string, move.after)), move.out);
  }
  if (shape.type == Type::kArray && move.byte == '[' && depth <= kMaxDepth) {
    open("]", rules_.arrays[shape.rule].count.least == 0,
         next_item({.kind = Kind::kArray, .depth = depth, .quoting = quoting, .rule = shape.rule},
                   move.after));
  }
  if (shape.type == Type::kObject && move.byte == '{' && depth <= kMaxDepth) {
    Frame object = empty_object(shape.rule, depth, /*is_xml=*/false);
    object.quoting = quoting;
    open("}", is_complete(object), start_of_key(object, move.after));
  }
  if (shape.type == Type::kOneOf) {
    const OneOfRule& rule = rules_.one_ofs[shape.rule];
    Frame choice{.kind = Kind::kOneOf, .count = static_cast<std::uint32_t>(rule.options.size())};
    for (const std::vector<NodeId>* nodes : {&rule.options, &rule.counted}) {
      for (const NodeId node : *nodes) {
        choice.seen += state_of(
            {.kind = Kind::kValue, .depth = before.depth, .quoting = quoting, .rule = node}, end());
      }
    }
    step_one_of(std::move(choice), move);
  }
}

void Machine::step_number(Frame number, Move move) {
  const auto character = static_cast<char>(move.byte);
  if (std::string_view("0123456789+-.eE").find(character) == std::string_view::npos) return;
  number.bytes += character;
  const NumberRule::Verdict verdict = rules_.numbers[number.rule].judge(number.bytes);
  if (verdict.is_whole) resume(move.after, move.out);
  if (verdict.can_go_on) move.out.push_back({std::move(number), move.after});
}

void Machine::step_string(Frame string, Move move) {
  const std::string_view quote = quote_of(string.quoting);
  if (static_cast<char>(move.byte) == quote[0] && !string.partial.is_open()) {
    if (guide_of(string).can_end(string.text))
      resume(literal(quote.substr(1), move.after), move.out);
  } else if (read_text(string, move.byte, move.is_exact)) {
    move.out.push_back({std::move(string), move.after});
  }
}

StateId Machine::next_item(Frame array, StateId after) {
  const ArrayRule& rule = rules_.arrays[array.rule];
  const NodeId item = rule.item(array.count);
  if (array.count == rule.count.most || !rules_.is_possible(item)) return kDead;
  if (rule.count.most != kUnbounded || array.count < rule.count.least ||
      array.count < rule.first_items.size()) {
    ++array.count;
  }
  array.spaces = spaces_at(array.depth);
  return value(item, array.depth, state_of(array, after), array.quoting);
}

void Machine::step_array(const Frame& array, Move move) {
  if (move.byte == ',') resume(next_item(array, move.after), move.out);
  if (move.byte == ']' && array.count >= rules_.arrays[array.rule].count.least) {
    resume(move.after, move.out);
  }
}

// Every option is followed, and the value may end where just one does.
void Machine::step_one_of(Frame choice, Move move) {
  const std::u32string states = std::exchange(choice.seen, {});
  const std::size_t options = std::exchange(choice.count, 0);
  std::size_t ended_options = 0;
  std::size_t ended_counted = 0;
  for (std::size_t i = 0; i < states.size(); ++i) {
    const StateId next = move.is_exact ? follow(states[i], move.byte) : peek(states[i], move.byte);
    if (can_end(next)) ++(i < options ? ended_options : ended_counted);
    if (next == kDead || next == end()) continue;
    choice.seen += next;
    if (i < options) ++choice.count;
  }
  if (ended_options == 1 && ended_counted <= 1) resume(move.after, move.out);
  if (choice.count > 0) move.out.push_back({std::move(choice), move.after});
}

// Part of a character is allowed if any character that begins so is.
bool Machine::read_text(Frame& frame, std::uint8_t byte, bool is_exact) const {
  if (frame.quoting == Quoting::kJsonInTags) {
    frame.bytes += static_cast<char>(byte);
    if (frame.bytes == chat::kValueClose) return false;
    while (!chat::kValueClose.starts_with(frame.bytes)) frame.bytes.erase(0, 1);
  }
  std::optional<char32_t> whole;
  const bool has_escapes = !frame.is_xml && is_json(frame.quoting);
  if (!frame.partial.feed(byte, has_escapes, whole)) return false;
  if (whole) return take_char(frame, *whole, is_exact);
  if (!frame.partial.is_open() || frame.partial.form == PartialChar::Form::kKnown) return true;
  const std::u32string samples = guide_of(frame).samples(frame.text, frame.partial.candidates());
  if (samples.size() == 1 && !is_spelled(frame) && frame.partial.forget()) {
    return take_char(frame, samples[0], is_exact);
  }
  return std::ranges::any_of(samples, [&](char32_t sample) {
    Frame trial = frame;
    return take_char(trial, sample, is_exact);
  });
}

bool Machine::take_char(Frame& frame, char32_t character, bool is_exact) const {
  if (!guide_of(frame).advance(frame.text, character)) return false;
  if (is_spelled(frame)) spell(frame, character, is_exact);
  return frame.kind != Kind::kKey || can_become_key(frame);
}

TextGuide Machine::guide_of(const Frame& frame) const {
  if (frame.kind != Kind::kKey) return TextGuide(rules_.texts[frame.rule]);
  const ObjectRule& object = rules_.objects[frame.rule];
  const bool is_listed = frame.key_rule == Frame::kListedKey;
  return {object.names, is_listed ? nullptr : &rules_.texts[frame.key_rule], object.key_patterns};
}

}  // namespace diemux::grammar
