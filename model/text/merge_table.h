#pragma once

// A tokenizer's list of merges, by the two tokens that each joins.

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>
#include <unordered_map>

#include "model/text/merger.h"

namespace diemux::text {

class MergeTable {
 public:
  // `find_token(spelling)` gives kNoToken for what no merge may make.
  template <typename FindToken>
  void read(const std::vector<std::string>& merges, FindToken find_token) {
    merges_.reserve(merges.size());
    for (std::size_t rank = 0; rank < merges.size(); ++rank) {
      const std::size_t space = merges[rank].find(' ', 1);
      if (space == std::string::npos) {
        throw std::runtime_error(fmt::format("the tokenizer's merge {} is not a pair", rank));
      }
      const std::string left = merges[rank].substr(0, space);
      const std::string right = merges[rank].substr(space + 1);
      const Token first = find_token(left);
      const Token second = find_token(right);
      const Token joined = find_token(left + right);
      if (first == kNoToken || second == kNoToken || joined == kNoToken) continue;
      merges_[key(first, second)] = {static_cast<float>(rank), joined};
    }
  }

  void apply(Merger& merger, std::vector<Symbol>& symbols) const {
    merger.run(symbols, [this](const Symbol& left, const Symbol& right) {
      const auto found = merges_.find(key(left.token, right.token));
      return found == merges_.end() ? std::nullopt : std::optional(found->second);
    });
  }

 private:
  static std::uint64_t key(Token left, Token right) { return std::uint64_t{left} << 32 | right; }

  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace diemux::text
