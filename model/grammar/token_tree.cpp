#include "model/grammar/token_tree.h"

#include <algorithm>
#include <map>

#include "model/chat/marks.h"

namespace diemux::grammar {
namespace {

// No real token comes near this, and a node's depth must fit its bits.
constexpr std::size_t kMaxTokenBytes = 1 << 16;

}  // namespace

TokenTree::TokenTree(const text::Tokenizer& tokenizer) : stop_tokens_(tokenizer.stop_tokens()) {
  std::map<text::Token, std::string_view> marks;
  for (const std::string_view mark : chat::kMarks) {
    if (const auto token = tokenizer.find_control(chat::spelling_of(mark))) marks[*token] = mark;
  }
  std::vector<std::pair<std::string_view, text::Token>> sorted;
  for (text::Token token = 0; token < tokenizer.size(); ++token) {
    std::string_view own = tokenizer.bytes(token);
    // No text has that byte, and so none can pass for a mark.
    if (own.find(chat::kMarkByte) != own.npos) own = {};
    if (marks.contains(token)) own = marks.at(token);
    if (!own.empty() && own.size() <= kMaxTokenBytes && !tokenizer.is_stop(token)) {
      sorted.emplace_back(own, token);
      all_bytes_ += own;
      longest_token_ = std::max(longest_token_, own.size());
    }
    offsets_.push_back(all_bytes_.size());
  }
  std::ranges::sort(sorted);

  std::vector<std::size_t> path;
  const auto climb_to = [&](std::size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes_[path.back()].end = nodes_.size();
  };
  std::string_view previous;
  for (const auto& [own, token] : sorted) {
    // A token with the bytes of another gets a last node of its own.
    const std::size_t shared = std::ranges::mismatch(own, previous).in1 - own.begin();
    climb_to(std::min(shared, own.size() - 1));
    while (path.size() < own.size()) {
      nodes_.push_back({static_cast<std::uint8_t>(own[path.size()]),
                        static_cast<std::uint32_t>(path.size()), 0, kNoToken});
      path.push_back(nodes_.size() - 1);
    }
    nodes_.back().token = token;
    previous = own;
  }
  climb_to(0);
  nodes_.shrink_to_fit();
}

std::string_view TokenTree::bytes(text::Token token) const {
  if (token >= token_count()) return {};
  return std::string_view(all_bytes_)
      .substr(offsets_[token], offsets_[token + 1] - offsets_[token]);
}

}  // namespace diemux::grammar
