#include "model/split/seating.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace diemux::split {
namespace {

// Indices into `dies`, the roomiest first.
std::vector<std::size_t> by_room(const Dies& dies) {
  std::vector<std::size_t> order(dies.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return dies[a].free_bytes > dies[b].free_bytes;
  });
  return order;
}

// Takes card after card, each time the one that gives the most of the missing dies, then bytes.
std::vector<std::size_t> by_card(const Dies& dies, std::size_t count) {
  std::map<std::uint32_t, std::vector<std::size_t>> cards;
  for (const std::size_t index : by_room(dies)) cards[dies[index].card].push_back(index);
  std::vector<std::size_t> order;
  while (order.size() < count) {
    const auto gain = [&](const std::vector<std::size_t>& card) {
      const std::size_t taken = std::min(card.size(), count - order.size());
      std::uint64_t bytes = 0;
      for (std::size_t i = 0; i < taken; ++i) bytes += dies[card[i]].free_bytes;
      return std::pair(taken, bytes);
    };
    const auto best = std::max_element(cards.begin(), cards.end(), [&](auto& a, auto& b) {
      return gain(a.second) < gain(b.second);
    });
    order.insert(order.end(), best->second.begin(), best->second.end());
    cards.erase(best);
  }
  return order;
}

// The first `count` of `order`, in the order of `dies`.
Dies pick(const Dies& dies, std::vector<std::size_t> order, std::size_t count) {
  order.resize(count);
  std::sort(order.begin(), order.end());
  Dies picked;
  for (const std::size_t index : order) picked.push_back(dies[index]);
  return picked;
}

// One die of every card, before any card's second.
std::vector<std::size_t> by_link(const Dies& dies) {
  std::vector<std::size_t> order = by_room(dies);
  std::map<std::uint32_t, std::uint32_t> taken;
  std::vector<std::uint32_t> turns(dies.size());
  for (const std::size_t index : order) turns[index] = taken[dies[index].card]++;
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return turns[index]; });
  return order;
}

Dies card_by_card(Dies dies) {
  std::map<std::uint32_t, std::size_t> first_seen;
  for (const Candidate& die : dies) first_seen.try_emplace(die.card, first_seen.size());
  std::ranges::stable_sort(dies, {}, [&](const Candidate& die) { return first_seen[die.card]; });
  return dies;
}

// A card's dies go to different stages, which take turns with its link.
Dies deal(const Dies& dies, std::uint32_t ranks) {
  const std::size_t stages = dies.size() / ranks;
  Dies dealt(dies.size());
  std::size_t next = 0;
  for (const Candidate& die : card_by_card(dies)) {
    dealt[next % stages * ranks + next / stages] = die;
    ++next;
  }
  return dealt;
}

bool are_pairs(const Dies& dies) {
  for (std::size_t i = 0; i < dies.size(); i += 2) {
    if (dies[i].card != dies[i + 1].card) return false;
  }
  return true;
}

}  // namespace

std::vector<Dies> seatings(const Dies& dies, std::uint32_t count,
                           const kernels::Division& division) {
  if (count > dies.size()) return {};
  const Dies whole_cards = pick(dies, by_card(dies, count), count);
  if (division.ranks == 1) return {whole_cards, roomiest(dies, count)};
  if (division.has_peers) {
    const Dies paired = card_by_card(whole_cards);
    return are_pairs(paired) ? std::vector<Dies>{paired} : std::vector<Dies>{};
  }
  return {deal(pick(dies, by_link(dies), count), division.ranks),
          deal(roomiest(dies, count), division.ranks)};
}

Dies roomiest(const Dies& dies, std::uint32_t count) {
  return pick(dies, by_room(dies), count);
}

std::uint32_t link_sharers(const Dies& dies, std::size_t group) {
  std::map<std::pair<std::size_t, std::uint32_t>, std::uint32_t> counts;
  std::uint32_t most = 1;
  for (std::size_t i = 0; i < dies.size(); ++i) {
    most = std::max(most, ++counts[{i / group, dies[i].card}]);
  }
  return most;
}

}  // namespace diemux::split
