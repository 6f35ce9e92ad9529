#pragma once

// Compiled schemas. References, allOf and anyOf are gone: a value has one of a list of shapes.

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "model/grammar/keywords.h"

namespace diemux::grammar {

using NodeId = std::uint32_t;
using Names = std::vector<std::u32string>;  // Sorted.

struct TextRule {
  bool is_enum = false;  // Then `choices` is all that counts.
  Names choices;
  Counts length;
  std::vector<SharedPattern> patterns;  // It matches them all.

  bool allows(std::u32string_view text) const;
  bool is_possible() const;
};

struct ArrayRule {
  Counts count;
  std::vector<NodeId> first_items;
  NodeId other_items = 0;

  NodeId item(std::uint32_t index) const {
    return index < first_items.size() ? first_items[index] : other_items;
  }
};

struct ObjectRule {
  Counts count;
  Names names;
  std::vector<NodeId> values;  // Of each name.
  std::u32string required;     // Indexes of names, ascending.
  // A key that is none of the names meets one of these rules. Its value goes by the key patterns
  // that it matches, as a set of bits; it is not allowed if that set is missing.
  std::vector<std::uint32_t> other_keys;
  std::vector<SharedPattern> key_patterns;
  std::map<std::uint32_t, NodeId> other_values;
  std::uint32_t max_early_keys = kUnbounded;  // Such keys, while a required one is missing.
};

// Exactly one of the options matches.
struct OneOfRule {
  std::vector<NodeId> options;
  // The options again, for counting matches. These take every spelling of a value, and lack the
  // `unevaluated…` keywords around them. Empty if the options are like that themselves.
  std::vector<NodeId> counted;
};

struct Shape {
  Type type;
  std::uint32_t rule = 0;  // In the table of that type, if it has one.
};

struct Rules {
  // Some value has each shape that is listed, so an empty list allows none.
  std::deque<std::vector<Shape>> nodes;
  std::deque<NumberRule> numbers;
  std::deque<TextRule> texts;
  std::deque<ArrayRule> arrays;
  std::deque<ObjectRule> objects;
  std::deque<OneOfRule> one_ofs;

  bool is_possible(NodeId node) const { return !nodes[node].empty(); }
};

// Removes the shapes that no value can have, from the nodes from `first` on.
void prune(Rules& rules, NodeId first, Allowance& allowance);

}  // namespace diemux::grammar
