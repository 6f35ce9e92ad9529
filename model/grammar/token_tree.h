#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/text/tokenizer.h"

namespace diemux::grammar {

// A vocabulary by the bytes of its tokens, so that a refused byte refuses all that go on from it.
// It keeps nothing of the tokenizer's. Immutable.
class TokenTree {
 public:
  static constexpr text::Token kNoToken = UINT32_MAX;

  // In the order of a walk: a node's children follow it.
  struct Node {
    std::uint32_t byte : 8;
    std::uint32_t depth : 24;  // The bytes before it.
    std::uint32_t end;         // The first node that is not below it.
    text::Token token;
  };

  explicit TokenTree(const text::Tokenizer& tokenizer);

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<text::Token>& stop_tokens() const { return stop_tokens_; }
  std::size_t token_count() const { return offsets_.size() - 1; }
  std::size_t longest_token() const { return longest_token_; }
  // Empty for those that are in no node: stop tokens, control tokens but marks, and ids past the
  // end.
  std::string_view bytes(text::Token token) const;

 private:
  std::vector<Node> nodes_;
  std::vector<text::Token> stop_tokens_;
  std::string all_bytes_;
  std::vector<std::size_t> offsets_{0};
  std::size_t longest_token_ = 0;
};

}  // namespace diemux::grammar
