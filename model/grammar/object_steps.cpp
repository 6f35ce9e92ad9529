// Objects, and the parameters of the XML form. Their keys come in any order.

#include <algorithm>
#include <utility>

#include "model/chat/markers.h"
#include "model/grammar/machine.h"

namespace diemux::grammar {
namespace {

using Kind = Frame::Kind;

// Of one that no schema lists, in characters. The reply's parser takes no tag of any length.
constexpr std::uint32_t kMaxXmlKeySize = 200;
// Stands before each of a frame's other keys, and after the last.
constexpr char32_t kSeparator = UINT32_MAX;
// In place of a key that differs from all before it.
constexpr std::u32string_view kNewKey{&kSeparator, 1};

std::u32string entry_of(const std::u32string& key) {
  return std::u32string(1, kSeparator).append(key);
}

// A repeated key would count twice towards minProperties, and makes an XML call malformed.
bool minds_repeats(const Frame& object, const ObjectRule& rule) {
  return object.is_xml || object.count < rule.count.least;
}

bool fits_bare_key(char32_t character, bool is_first) {
  if (character >= 0x80) return true;
  if (character < ' ' || (is_first && (character == ' ' || character == '"'))) return false;
  return chat::kGemmaBareEnds.find(static_cast<char>(character)) == std::string_view::npos;
}

bool can_be_bare(std::u32string_view key) {
  return !key.empty() && fits_bare_key(key[0], /*is_first=*/true) &&
         std::ranges::all_of(key,
                             [](char32_t each) { return fits_bare_key(each, /*is_first=*/false); });
}

}  // namespace

Frame Machine::empty_object(std::uint32_t rule, std::uint8_t depth, bool is_xml) const {
  return {.kind = Kind::kObject,
          .depth = depth,
          .is_xml = is_xml,
          .rule = rule,
          .missing = static_cast<std::uint32_t>(rules_.objects[rule].required.size())};
}

bool Machine::is_complete(const Frame& object) const {
  return object.missing == 0 && object.count >= rules_.objects[object.rule].count.least;
}

// At a key's first character.
StateId Machine::next_key(const Frame& object, StateId after) {
  Readings keys;
  const auto add = [&](std::uint32_t key_rule) {
    Frame key = object;
    key.kind = Kind::kKey;
    key.spaces = 0;
    key.key_rule = key_rule;
    key.text = guide_of(key).start();
    if (can_become_key(key)) keys.push_back({std::move(key), after});
  };
  add(Frame::kListedKey);
  for (const std::uint32_t key_rule : rules_.objects[object.rule].other_keys) add(key_rule);
  return states_.intern(std::move(keys));
}

// Outside XML, and before any quote.
StateId Machine::start_of_key(const Frame& object, StateId after) {
  if (is_json(object.quoting)) {
    return literal("\"", next_key(object, after), spaces_at(object.depth));
  }
  Frame bare = object;
  bare.quoting = Quoting::kBare;
  return states_.any_of(
      {literal(chat::kGemmaQuote, next_key(object, after)), next_key(bare, after)});
}

void Machine::step_object(const Frame& object, Move move) {
  if (move.byte == '}' && is_complete(object)) resume(move.after, move.out);
  if (move.byte == ',') resume(start_of_key(object, move.after), move.out);
}

char Machine::end_of_key(const Frame& key) const {
  if (key.is_xml) return is(chat::CallSyntax::kGlm) ? '<' : '>';
  return is_json(key.quoting) ? '"' : key.quoting == Quoting::kBare ? ':' : chat::kMarkByte;
}

void Machine::continue_key(Frame key, Move move) {
  if (key.is_xml && (move.byte == '<' || move.byte == '\n')) return;
  if (key.is_xml && key.key_rule != Frame::kListedKey && !key.partial.is_open() &&
      ++key.key_size > kMaxXmlKeySize) {
    return;
  }
  if (key.quoting == Quoting::kBare &&
      !fits_bare_key(move.byte, std::exchange(key.key_size, 1) == 0))
    return;
  if (read_text(key, move.byte, move.is_exact)) move.out.push_back({std::move(key), move.after});
}

void Machine::step_key(Frame key, Move move) {
  if (key.partial.is_open() || static_cast<char>(move.byte) != end_of_key(key)) {
    return continue_key(std::move(key), move);
  }
  const Quoting quoting = key.quoting;
  if (quoting == Quoting::kBare && key.key_size == 0) return;
  const std::optional<NodeId> node = finish_key(key);
  if (!node) return;
  if (key.is_xml) {
    const bool is_glm = is(chat::CallSyntax::kGlm);
    const Frame parameter{.kind = Kind::kParameter,
                          .depth = 1,
                          .quoting = is_glm ? Quoting::kJsonInTags : Quoting::kJson,
                          .is_xml = true,
                          .rule = *node};
    StateId next = state_of(parameter, value_ends(key, move.after));
    if (is_glm) next = literal(chat::kKeyClose.substr(1), words({chat::kValueOpen}, next));
    return resume(next, move.out);
  }
  key.spaces = spaces_at(key.depth);
  if (quoting == Quoting::kBare) key.quoting = Quoting::kMarks;
  StateId next = value(*node, key.depth, state_of(key, move.after), key.quoting);
  if (quoting != Quoting::kBare) next = literal(":", next, key.spaces);
  resume(quoting == Quoting::kMarks ? literal(chat::kGemmaQuote.substr(1), next) : next, move.out);
}

bool Machine::has_room(const Frame& object, bool is_required) const {
  return is_required || object.count + object.missing < rules_.objects[object.rule].count.most;
}

bool Machine::can_take_name(const Frame& key, std::uint32_t name) const {
  const ObjectRule& rule = rules_.objects[key.rule];
  if (key.quoting == Quoting::kBare && !can_be_bare(rule.names[name])) return false;
  return !std::ranges::binary_search(key.seen, name) && rules_.is_possible(rule.values[name]) &&
         has_room(key, std::ranges::binary_search(rule.required, name));
}

bool Machine::can_become_key(const Frame& key) const {
  if (key.key_rule == Frame::kListedKey) {
    for (std::uint32_t name = key.text.first_name; name < key.text.end_name; ++name) {
      if (can_take_name(key, name)) return true;
    }
    return false;
  }
  if (key.early_keys == rules_.objects[key.rule].max_early_keys) return false;
  const TextGuide guide = guide_of(key);
  if (guide.name(key.text) && key.text.length == rules_.texts[key.key_rule].length.most)
    return false;
  const Matches matches = guide.matches(key.text);
  return has_room(key, /*is_required=*/false) &&
         std::ranges::any_of(rules_.objects[key.rule].other_values, [&](const auto& entry) {
           return (entry.first & ~matches.perhaps) == 0 && (matches.for_good & ~entry.first) == 0 &&
                  rules_.is_possible(entry.second);
         });
}

bool Machine::is_spelled(const Frame& key) const {
  return key.kind == Kind::kKey && key.key_rule != Frame::kListedKey && key.key != kNewKey &&
         minds_repeats(key, rules_.objects[key.rule]);
}

void Machine::spell(Frame& key, char32_t character, bool is_exact) const {
  key.key += character;
  if (is_exact || key.other_keys.find(entry_of(key.key)) != std::u32string::npos) return;
  key.key = std::u32string(kNewKey);
}

// Turns the frame into its object's after this property, and gives the node of the value.
std::optional<NodeId> Machine::finish_key(Frame& key) const {
  const ObjectRule& rule = rules_.objects[key.rule];
  const TextGuide guide = guide_of(key);
  const std::optional<std::uint32_t> name = guide.name(key.text);
  NodeId node = 0;
  if (key.key_rule == Frame::kListedKey) {
    if (!name || !can_take_name(key, *name)) return std::nullopt;
    node = rule.values[*name];
    key.seen.insert(std::ranges::lower_bound(key.seen, *name), *name);
    if (std::ranges::binary_search(rule.required, *name)) --key.missing;
    if (key.missing == 0) key.early_keys = 0;
  } else {
    const auto other = rule.other_values.find(guide.matches(key.text).now);
    if (name || !guide.can_end(key.text) || (key.is_xml && key.key.empty()) ||
        other == rule.other_values.end() || !rules_.is_possible(other->second) ||
        key.other_keys.find(entry_of(key.key) += kSeparator) != std::u32string::npos) {
      return std::nullopt;
    }
    node = other->second;
    if (key.missing > 0 && rule.max_early_keys != kUnbounded) ++key.early_keys;
    if (is_spelled(key)) {
      if (key.other_keys.empty()) key.other_keys += kSeparator;
      key.other_keys += key.key + kSeparator;
    }
  }
  if (rule.count.most != kUnbounded || key.count < rule.count.least) ++key.count;
  if (!minds_repeats(key, rule)) key.other_keys.clear();
  key.kind = Kind::kObject;
  key.key_rule = key.key_size = 0;
  key.text = {};
  key.key.clear();
  key.bytes.clear();
  return node;
}

}  // namespace diemux::grammar
