#pragma once

// The step that all kinds of BPE share: join the best pair of neighbours until none can be joined.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "model/text/vocabulary.h"
#include "model/work/budget.h"

namespace diemux::text {

inline constexpr Token kNoToken = UINT32_MAX;

struct Symbol {
  Token token;
  std::uint32_t offset;  // The bytes that it covers.
  std::uint32_t size;
};

struct Merge {
  float cost;  // The lowest goes first, and of equals the leftmost.
  Token token;
};

// Takes n log n time for n symbols. Reusing one saves its allocations.
class Merger {
 public:
  // `find_merge(left, right)` gives an optional Merge.
  template <typename FindMerge>
  void run(std::vector<Symbol>& symbols, FindMerge find_merge) {
    const std::uint32_t count = symbols.size();
    const auto consider = [&](std::uint32_t left) {
      if (left >= count || links_[left].next == count) return;
      const Symbol& right = symbols[links_[left].next];
      if (const std::optional<Merge> merge = find_merge(symbols[left], right)) {
        heap_.push_back({*merge, left, symbols[left].size + right.size});
        std::push_heap(heap_.begin(), heap_.end(), goes_later);
      }
    };
    links_.clear();
    for (std::uint32_t i = 0; i < count; ++i) links_.push_back({i - 1, i + 1});
    for (std::uint32_t i = 0; i < count; ++i) consider(i);
    while (!heap_.empty()) {
      work::check();
      std::pop_heap(heap_.begin(), heap_.end(), goes_later);
      const Candidate best = heap_.back();
      heap_.pop_back();
      if (!join(symbols, best)) continue;
      consider(links_[best.left].previous);
      consider(best.left);
    }
    std::erase_if(symbols, [](const Symbol& symbol) { return symbol.size == 0; });
  }

 private:
  struct Link {
    std::uint32_t previous;
    std::uint32_t next;
  };
  struct Candidate {
    Merge merge;
    std::uint32_t left;
    std::uint32_t size;  // Symbols only grow, so this tells whether the pair still stands.
  };

  static bool goes_later(const Candidate& a, const Candidate& b) {
    return std::tie(a.merge.cost, a.left) > std::tie(b.merge.cost, b.left);
  }

  bool join(std::vector<Symbol>& symbols, const Candidate& pair) {
    Symbol& left = symbols[pair.left];
    const std::uint32_t right = links_[pair.left].next;
    if (left.size == 0 || right == symbols.size() || left.size + symbols[right].size != pair.size) {
      return false;
    }
    left = {pair.merge.token, left.offset, pair.size};
    symbols[right].size = 0;
    const std::uint32_t after = links_[right].next;
    links_[pair.left].next = after;
    if (after < symbols.size()) links_[after].previous = pair.left;
    return true;
  }

  std::vector<Link> links_;
  std::vector<Candidate> heap_;
};

}  // namespace diemux::text
