#include "model/grammar/rules.h"

#include <algorithm>
#include <utility>

namespace diemux::grammar {
namespace {

// Which nodes are known to have a value. That of a recursive one must end somewhere.
class Survey {
 public:
  Survey(const Rules& rules, NodeId first, Allowance& allowance)
      : rules_(rules), first_(first), allowance_(allowance), known_(rules.nodes.size() - first) {
    const auto is_possible = [this](Shape shape) { return allows(shape); };
    // Children mostly come after their parents.
    for (bool has_news = true; std::exchange(has_news, false);) {
      for (std::size_t i = known_.size(); i-- > 0;) {
        if (known_[i] || std::ranges::none_of(rules.nodes[first + i], is_possible)) continue;
        known_[i] = has_news = true;
      }
    }
  }

  bool has_value(NodeId node) const {
    allowance_.spend(1);
    return known_[node - first_];
  }

  bool allows(Shape shape) const {
    if (shape.type == Type::kArray) return allows(rules_.arrays[shape.rule]);
    if (shape.type == Type::kObject) return allows(rules_.objects[shape.rule]);
    return shape.type != Type::kOneOf || count_with_value(rules_.one_ofs[shape.rule].options) > 0;
  }

 private:
  std::size_t count_with_value(const std::vector<NodeId>& nodes) const {
    return std::ranges::count_if(nodes, [this](NodeId node) { return has_value(node); });
  }

  bool allows(const ArrayRule& array) const {
    for (std::uint32_t i = 0; i < array.count.least && i <= array.first_items.size(); ++i) {
      if (!has_value(array.item(i))) return false;
    }
    return array.count.least <= array.count.most;
  }

  bool allows(const ObjectRule& object) const {
    const auto can_be_there = [&](char32_t name) { return has_value(object.values[name]); };
    const auto has_other = [this](const auto& entry) { return has_value(entry.second); };
    return std::max<std::size_t>(object.count.least, object.required.size()) <= object.count.most &&
           std::ranges::all_of(object.required, can_be_there) &&
           (count_with_value(object.values) >= object.count.least ||
            (!object.other_keys.empty() && std::ranges::any_of(object.other_values, has_other)));
  }

  const Rules& rules_;
  NodeId first_;
  Allowance& allowance_;
  std::vector<bool> known_;
};

}  // namespace

bool TextRule::allows(std::u32string_view text) const {
  if (is_enum) return std::ranges::binary_search(choices, text, std::less());
  return text.size() >= length.least && text.size() <= length.most &&
         std::ranges::all_of(patterns,
                             [text](const auto& pattern) { return pattern->finds(text); });
}

bool TextRule::is_possible() const {
  if (is_enum) return !choices.empty();
  Counts fitting = length;
  for (const SharedPattern& pattern : patterns) {
    const Lengths lengths = pattern->lengths_left(pattern->start());
    fitting.narrow({lengths.shortest, lengths.longest});
  }
  return fitting.least <= fitting.most;
}

void prune(Rules& rules, NodeId first, Allowance& allowance) {
  const Survey survey(rules, first, allowance);
  for (NodeId node = first; node < rules.nodes.size(); ++node) {
    std::erase_if(rules.nodes[node], [&](Shape shape) { return !survey.allows(shape); });
  }
}

}  // namespace diemux::grammar
