#include "model/grammar/schema.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

namespace diemux::grammar {
namespace {

using Schema = Keywords::Schema;

constexpr std::size_t kMaxSchemaBytes = 1 << 20;
constexpr int kMaxNestedChoices = 100;
constexpr std::size_t kMaxPatternsOfOneKey = 3;
// A model does not see an answer's schema, and would make up keys forever in search of a required
// one.
constexpr std::uint32_t kMaxGuessedKeys = 8;
constexpr std::size_t kBytesOfEntry = 64;  // Of a set or a map, roughly.

// All that one value must meet.
struct Demands {
  std::set<Schema> unread;
  std::set<const Keywords*> read;                    // Their subschemas are among these demands.
  std::set<const std::vector<Schema>*> open_any_of;  // No option has been chosen yet.
  std::set<const std::vector<Schema>*> open_one_of;
  std::set<const Keywords*> muted;  // Their `unevaluated…` keywords allow everything.
  bool is_of_key = false;           // Its options are not counted, so oneOf is read as anyOf.
  // As OneOfRule::counted, or a part of that. Refusing a valid value there would spoil the count.
  bool is_counted = false;

  void add(Schema schema) {
    if (schema != nullptr && *schema != true) unread.insert(schema);
  }
  std::size_t bytes() const {
    return kBytesOfEntry * (4 + unread.size() + read.size() + muted.size() + open_any_of.size() +
                            open_one_of.size());
  }
  auto operator<=>(const Demands&) const = default;
};

bool speaks_of_other_keys(const Keywords* keywords) {
  return keywords->other_properties || keywords->unevaluated_properties ||
         keywords->property_names || !keywords->pattern_properties.empty();
}

template <typename Item>
Item take_first(std::set<Item>& items) {
  return items.extract(items.begin()).value();
}

template <typename Item>
void append(std::vector<Item>& to, const std::vector<Item>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

template <typename Rule>
std::uint32_t add_rule(std::deque<Rule>& table, Rule rule) {
  table.push_back(std::move(rule));
  return table.size() - 1;
}

// Makes one node for each set of demands that occurs, so a subschema that is reached in many ways
// costs no more than one that is reached once.
class Builder {
 public:
  Builder(Rules& rules, Root root, KeywordReader& reader, Allowance& allowance)
      : rules_(rules), root_(root), reader_(reader), allowance_(allowance) {}

  NodeId build(const Demands& demands) {
    const NodeId root = node_for(demands);
    for (NodeId node = root; node < rules_.nodes.size(); ++node) {
      for_each_way(*demands_of_[node - root], 0,
                   [&](Demands& way) { add_shapes(way, rules_.nodes[node]); });
    }
    prune(rules_, root, allowance_);
    return root;
  }

 private:
  NodeId node_for(const Demands& demands) {
    allowance_.spend(kBytesOfEntry);
    const auto [entry, is_new] = nodes_.try_emplace(demands, rules_.nodes.size());
    if (is_new) {
      allowance_.spend(demands.bytes());
      demands_of_.push_back(&entry->first);
      rules_.nodes.emplace_back();
    }
    return entry->second;
  }

  // Visits the demands once for each way to choose the options of anyOf, with all of them read.
  void for_each_way(Demands demands, int depth, const std::function<void(Demands&)>& visit) {
    if (depth > kMaxNestedChoices) {
      throw Unenforceable(fmt::format("a value is under more than {} anyOf", kMaxNestedChoices));
    }
    while (!demands.unread.empty()) {
      const Keywords& keywords = reader_.read(*take_first(demands.unread));
      if (!demands.read.insert(&keywords).second) continue;
      allowance_.spend(keywords.all_of.size() * kBytesOfEntry);
      for (const Schema schema : keywords.all_of) demands.add(schema);
      for (const auto& options : keywords.any_of) demands.open_any_of.insert(&options);
      if (keywords.one_of.empty()) continue;
      (demands.is_of_key ? demands.open_any_of : demands.open_one_of).insert(&keywords.one_of);
    }
    allowance_.spend(demands.bytes());
    if (types_of(demands) == 0) return;
    if (demands.open_any_of.empty()) return visit(demands);
    for (const Schema option : *take_first(demands.open_any_of)) {
      Demands chosen = demands;
      chosen.add(option);
      for_each_way(std::move(chosen), depth + 1, visit);
    }
  }

  static unsigned types_of(const Demands& demands) {
    unsigned types = ~0U;
    for (const Keywords* keywords : demands.read) types &= keywords->types;
    return types;
  }

  void add_shapes(Demands& way, std::vector<Shape>& shapes) {
    if (!way.open_one_of.empty()) return shapes.push_back({Type::kOneOf, add_one_of(way)});
    const auto has = [types = types_of(way)](Type type) { return (types & bit_of(type)) != 0; };
    for (const Type type : {Type::kNull, Type::kTrue, Type::kFalse}) {
      if (has(type)) shapes.push_back({type});
    }
    if (has(Type::kNumber)) {
      if (NumberRule number = number_rule(way); number.is_possible()) {
        shapes.push_back({Type::kNumber, add_rule(rules_.numbers, std::move(number))});
      }
    }
    if (has(Type::kString)) {
      if (TextRule text = text_rule(way); text.is_possible()) {
        shapes.push_back({Type::kString, add_rule(rules_.texts, std::move(text))});
      }
    }
    if (has(Type::kArray))
      shapes.push_back({Type::kArray, add_rule(rules_.arrays, array_rule(way))});
    if (has(Type::kObject)) {
      shapes.push_back({Type::kObject, add_rule(rules_.objects, object_rule(way))});
    }
  }

  std::uint32_t add_one_of(Demands& way) {
    const std::vector<Schema>& options = *take_first(way.open_one_of);
    const auto nodes_of_options = [&] {
      std::vector<NodeId> nodes;
      for (const Schema option : options) {
        allowance_.spend(way.bytes());
        Demands chosen = way;
        chosen.add(option);
        nodes.push_back(node_for(chosen));
      }
      return nodes;
    };
    OneOfRule rule{nodes_of_options()};
    const std::size_t muted = way.muted.size();
    for (const Keywords* keywords : way.read) {
      if (keywords->unevaluated_items || keywords->unevaluated_properties)
        way.muted.insert(keywords);
    }
    if (!std::exchange(way.is_counted, true) || way.muted.size() > muted)
      rule.counted = nodes_of_options();
    return add_rule(rules_.one_ofs, std::move(rule));
  }

  NumberRule number_rule(const Demands& way) {
    NumberTerms terms{.is_lenient = way.is_counted};
    for (const Keywords* keywords : way.read) {
      append(terms.bounds, keywords->number.bounds);
      append(terms.divisors, keywords->number.divisors);
      append(terms.choices, keywords->number.choices);
    }
    return {terms, allowance_};
  }

  TextRule text_rule(const Demands& way) {
    allowance_.spend(sizeof(TextRule));
    const Judges judges = way.is_counted ? Judges::kEither : Judges::kBoth;
    TextRule rule;
    std::vector<const Names*> enums;
    for (const Keywords* keywords : way.read) {
      rule.length.narrow(keywords->length);
      if (keywords->format) rule.patterns.push_back(keywords->format);
      if (keywords->pattern != nullptr) {
        append(rule.patterns, reader_.patterns_of(*keywords->pattern, judges));
      }
      if (keywords->strings) enums.push_back(&*keywords->strings);
    }
    if (enums.empty()) return rule;
    Names choices;
    for (const std::u32string& choice : *enums[0]) {
      spend_on(choice);
      const auto lists = [&](const Names* list) {
        return std::ranges::binary_search(*list, choice);
      };
      if (std::ranges::all_of(enums, lists) && rule.allows(choice)) choices.push_back(choice);
    }
    return {.is_enum = true, .choices = std::move(choices)};
  }

  void spend_on(const std::u32string& text) {
    allowance_.spend(kBytesOfEntry + text.size() * sizeof(char32_t));
  }

  // Whether a subschema in place, that this way has chosen, is one of which `test` holds.
  bool has_part(const Keywords& whole, const Demands& way,
                const std::function<bool(const Keywords&)>& test) {
    std::vector<const Keywords*> pending{&whole};
    std::set<const Keywords*> seen{&whole};
    const auto add = [&](const std::vector<Schema>& schemas) {
      for (const Schema schema : schemas) {
        allowance_.spend(sizeof schema);
        const Keywords* part = &reader_.read(*schema);
        if (way.read.contains(part) && seen.insert(part).second) pending.push_back(part);
      }
    };
    for (std::size_t i = 0; i < pending.size(); ++i) {
      if (i > 0 && test(*pending[i])) return true;
      add(pending[i]->all_of);
      add(pending[i]->one_of);
      for (const auto& options : pending[i]->any_of) add(options);
    }
    return false;
  }

  NodeId item_node(const Demands& way, std::size_t index) {
    const auto own = [index](const Keywords& keywords) {
      return index < keywords.first_items.size() ? keywords.first_items[index]
                                                 : keywords.other_items;
    };
    return member_node(way, &Keywords::unevaluated_items, [&](const Keywords& keywords) {
      return own(keywords) ? std::vector{own(keywords)} : std::vector<Schema>();
    });
  }

  // `matches` has the key patterns that the key does. `name` is null for a key that none lists.
  NodeId value_node(const Demands& way, const std::u32string* name,
                    const std::set<const Pattern*>& matches) {
    return member_node(way, &Keywords::unevaluated_properties, [&](const Keywords& keywords) {
      std::vector<Schema> schemas;
      if (name != nullptr && keywords.properties.contains(*name)) {
        schemas.push_back(keywords.properties.at(*name));
      }
      for (const auto& [pattern, schema] : keywords.pattern_properties) {
        if (matches.contains(pattern.get())) schemas.push_back(schema);
      }
      if (schemas.empty() && keywords.other_properties) schemas = {keywords.other_properties};
      return schemas;
    });
  }

  // Of an item or a property. `own` gives the subschemas that one schema has for it.
  NodeId member_node(const Demands& way, Schema Keywords::*unevaluated,
                     const std::function<std::vector<Schema>(const Keywords&)>& own) {
    const auto evaluates = [&](const Keywords& part) {
      return part.*unevaluated != nullptr || !own(part).empty();
    };
    Demands demands{.is_counted = way.is_counted};
    allowance_.spend(way.read.size() * sizeof(Schema));
    for (const Keywords* keywords : way.read) {
      const std::vector<Schema> schemas = own(*keywords);
      for (const Schema schema : schemas) demands.add(schema);
      if (schemas.empty() && keywords->*unevaluated && !way.muted.contains(keywords) &&
          !has_part(*keywords, way, evaluates)) {
        demands.add(keywords->*unevaluated);
      }
    }
    return node_for(demands);
  }

  ArrayRule array_rule(const Demands& way) {
    ArrayRule rule;
    std::size_t listed = 0;
    for (const Keywords* keywords : way.read) {
      rule.count.narrow(keywords->item_count);
      listed = std::max(listed, keywords->first_items.size());
    }
    for (std::size_t i = 0; i < listed; ++i) rule.first_items.push_back(item_node(way, i));
    rule.other_items = item_node(way, listed);
    return rule;
  }

  ObjectRule object_rule(const Demands& way) {
    allowance_.spend(sizeof(ObjectRule));
    ObjectRule rule;
    std::set<std::u32string> names;
    std::set<std::u32string> required;
    std::set<SharedPattern> patterns;
    for (const Keywords* keywords : way.read) {
      rule.count.narrow(keywords->property_count);
      for (const auto& entry : keywords->properties) names.insert(entry.first);
      for (const auto& entry : keywords->pattern_properties) patterns.insert(entry.first);
      required.insert(keywords->required.begin(), keywords->required.end());
    }
    names.insert(required.begin(), required.end());
    if (patterns.size() > kMaxKeyPatterns) {
      throw Unenforceable(fmt::format("an object has over {} key patterns", kMaxKeyPatterns));
    }
    rule.key_patterns.assign(patterns.begin(), patterns.end());

    const std::vector<TextRule> keys = key_rules(way);
    for (const TextRule& key : keys) {
      names.insert(key.choices.begin(), key.choices.end());
      if (!key.is_enum) rule.other_keys.push_back(add_rule(rules_.texts, key));
    }
    for (const std::u32string& name : names) {
      spend_on(name);
      allowance_.spend(keys.size());
      if (required.contains(name)) rule.required += static_cast<char32_t>(rule.names.size());
      rule.names.push_back(name);
      const bool is_allowed =
          std::ranges::any_of(keys, [&](auto& key) { return key.allows(name); });
      rule.values.push_back(is_allowed ? named_value_node(way, name, rule) : impossible_node());
    }
    add_other_values(way, rule, 0);
    if (root_ == Root::kAnswer && !way.is_counted &&
        std::ranges::none_of(way.read, speaks_of_other_keys)) {
      rule.max_early_keys = kMaxGuessedKeys;
    }
    return rule;
  }

  std::vector<TextRule> key_rules(const Demands& way) {
    Demands demands{.is_of_key = true, .is_counted = way.is_counted};
    for (const Keywords* keywords : way.read) demands.add(keywords->property_names);
    std::vector<TextRule> keys;
    for_each_way(demands, 0, [&](const Demands& key) {
      if ((types_of(key) & bit_of(Type::kString)) == 0) return;
      if (TextRule rule = text_rule(key); rule.is_possible()) keys.push_back(std::move(rule));
    });
    return keys;
  }

  NodeId named_value_node(const Demands& way, const std::u32string& name, const ObjectRule& rule) {
    std::set<const Pattern*> matches;
    for (const SharedPattern& pattern : rule.key_patterns) {
      if (pattern->finds(name)) matches.insert(pattern.get());
    }
    return value_node(way, &name, matches);
  }

  NodeId impossible_node() {
    static const json::Value kFalse = false;
    return node_for({.unread = {&kFalse}});
  }

  // For the set of key patterns in `bits`, and for each that has later ones too.
  void add_other_values(const Demands& way, ObjectRule& rule, std::uint32_t bits) {
    std::set<const Pattern*> matches;
    for (std::size_t i = 0; i < rule.key_patterns.size(); ++i) {
      if ((bits >> i & 1) != 0) matches.insert(rule.key_patterns[i].get());
    }
    rule.other_values[bits] = value_node(way, nullptr, matches);
    if (matches.size() == kMaxPatternsOfOneKey) return;
    for (std::size_t i = std::bit_width(bits); i < rule.key_patterns.size(); ++i) {
      add_other_values(way, rule, bits | 1U << i);
    }
  }

  Rules& rules_;
  Root root_;
  KeywordReader& reader_;
  Allowance& allowance_;
  std::map<Demands, NodeId> nodes_;
  std::vector<const Demands*> demands_of_;  // Of each node, from the root on.
};

}  // namespace

NodeId add_schema(Rules& rules, const std::string& text, Root root, Rigor rigor,
                  Allowance& allowance) {
  if (text.size() > kMaxSchemaBytes) {
    throw Unenforceable(fmt::format("it is larger than {} MiB", kMaxSchemaBytes >> 20));
  }
  const json::Value schema = json::parse_embedded(text);
  if (!schema.is_object()) {
    throw Unenforceable(
        fmt::format("it is not a JSON object of at most {} levels", json::kEmbeddedLimits.depth));
  }
  static const json::Value kObjectsOnly{{"type", "object"}};
  Demands demands{.unread = {&schema}};
  if (root == Root::kArguments) demands.add(&kObjectsOnly);
  KeywordReader reader(schema, rigor, allowance);
  const NodeId node = Builder(rules, root, reader, allowance).build(demands);
  if (!rules.is_possible(node)) throw Unenforceable("no value matches it");
  return node;
}

}  // namespace diemux::grammar
