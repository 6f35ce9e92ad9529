#include "model/text/tokenizer.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "model/gguf/io.h"
#include "model/text/encoding.h"
#include "model/text/merger.h"
#include "model/text/special_tokens.h"
#include "model/text/utf8.h"

namespace diemux::text {
namespace {

constexpr std::size_t kMaxTokens = 1 << 22;
constexpr std::size_t kMaxAddedTokenBytes = 256;
constexpr std::size_t kMaxTextBytes = 64 << 20;

void check_consistent(const Vocabulary& vocabulary) {
  const std::size_t size = vocabulary.tokens.size();
  if (size == 0 || size > kMaxTokens || vocabulary.types.size() != size) {
    throw std::runtime_error(fmt::format("the tokenizer has {} tokens and {} token types", size,
                                         vocabulary.types.size()));
  }
  std::vector<Token> named = vocabulary.turn_ends;
  named.insert(named.end(), {vocabulary.bos.value_or(0), vocabulary.eos.value_or(0),
                             vocabulary.separator.value_or(0), vocabulary.unknown.value_or(0)});
  if (const Token last = *std::max_element(named.begin(), named.end()); last >= size) {
    throw std::runtime_error(
        fmt::format("the tokenizer names token {}, but has only {} tokens", last, size));
  }
}

std::unique_ptr<Encoding> make_encoding(const Vocabulary& vocabulary) {
  if (vocabulary.model == "gpt2") return byte_pair_encoding(vocabulary);
  if (vocabulary.model == "llama") return sentence_piece_encoding(vocabulary);
  if (vocabulary.model == "gemma4") return ranked_piece_encoding(vocabulary);
  if (vocabulary.model == "bert") return word_piece_encoding(vocabulary);
  throw std::runtime_error(
      fmt::format("the tokenizer '{}' is not supported; these are: gpt2 (byte-level BPE), llama "
                  "(SentencePiece), gemma4, bert (WordPiece)",
                  gguf::printable(vocabulary.model)));
}

// Finds control and user-defined tokens, which are matched before the text is split.
class AddedTokens {
 public:
  void add(std::string_view spelling, Token token) {
    if (spelling.size() > kMaxAddedTokenBytes || find_invalid_utf8(spelling) != spelling.npos) {
      throw std::runtime_error(
          fmt::format("the tokenizer's added token {} is not UTF-8 of at most {} bytes", token,
                      kMaxAddedTokenBytes));
    }
    std::size_t node = 0;
    for (const unsigned char byte : spelling) {
      node = edges_.emplace(node << 8 | byte, tokens_.size()).first->second;
      if (node == tokens_.size()) tokens_.push_back(kNoToken);
    }
    if (tokens_[node] == kNoToken) tokens_[node] = token;
  }

  // The longest acceptable token that `text` starts with, or kNoToken.
  template <typename Accept>
  Token match(std::string_view text, Accept accept) const {
    Token longest = kNoToken;
    std::size_t node = 0;
    for (const unsigned char byte : text) {
      const auto edge = edges_.find(node << 8 | byte);
      if (edge == edges_.end()) break;
      node = edge->second;
      if (tokens_[node] != kNoToken && accept(tokens_[node])) longest = tokens_[node];
    }
    return longest;
  }

 private:
  // A trie whose root is node 0. An edge's key is a node and a byte.
  std::unordered_map<std::size_t, std::size_t> edges_;
  std::vector<Token> tokens_{kNoToken};
};

}  // namespace

class Tokenizer::Impl {
 public:
  explicit Impl(Vocabulary source) : vocabulary(std::move(source)) {
    check_consistent(vocabulary);
    stop_tokens = settle_special_tokens(vocabulary);
    for (Token token = 0; token < vocabulary.tokens.size(); ++token) add_if_special(token);
    encoding = make_encoding(vocabulary);
    vocabulary.merges = std::vector<std::string>();
    for (Token token = 0; token < vocabulary.tokens.size(); ++token) {
      const TokenType type = vocabulary.types[token];
      if (type == TokenType::kUserDefined) all_bytes += vocabulary.tokens[token];
      if (type == TokenType::kNormal || type == TokenType::kByte) {
        all_bytes += encoding->decode(token);
      }
      byte_offsets.push_back(all_bytes.size());
    }
  }

  std::vector<Token> encode(std::string_view text, const ControlFilter& filter) const {
    if (text.size() > kMaxTextBytes) {
      throw InputError(fmt::format("the text is longer than {} MiB", kMaxTextBytes >> 20));
    }
    if (const std::size_t offset = find_invalid_utf8(text); offset != text.npos) {
      throw InputError(fmt::format("the text is not UTF-8 at byte {}; convert it first", offset));
    }
    std::vector<Token> tokens;
    std::size_t done = 0;
    for (std::size_t at = 0; at < text.size();) {
      const Token token = added.match(text.substr(at), [&](Token found) {
        return !is_control(found) || !filter || filter(at, vocabulary.tokens[found].size());
      });
      if (token == kNoToken) {
        ++at;
        continue;
      }
      if (at > done) encoding->encode(text.substr(done, at - done), tokens);
      tokens.push_back(token);
      done = at += vocabulary.tokens[token].size();
    }
    if (done < text.size()) encoding->encode(text.substr(done), tokens);
    return tokens;
  }

  bool wants_bos() const {
    return vocabulary.bos && vocabulary.add_bos.value_or(encoding->usually_adds_bos());
  }

  std::optional<Token> passage_end() const {
    return vocabulary.separator || !vocabulary.add_eos ? vocabulary.separator : vocabulary.eos;
  }

  bool is_control(Token token) const { return vocabulary.types[token] == TokenType::kControl; }

  Vocabulary vocabulary;
  std::unique_ptr<Encoding> encoding;
  AddedTokens added;
  std::vector<Token> stop_tokens;
  std::string all_bytes;
  std::vector<std::size_t> byte_offsets{0};

 private:
  void add_if_special(Token token) {
    std::string& spelling = vocabulary.tokens[token];
    const bool is_text = vocabulary.types[token] == TokenType::kUserDefined;
    // Gemma 3 has such tokens for runs of spaces.
    if (is_text && vocabulary.model == "llama") spelling = with_spaces(spelling);
    if (is_text || is_control(token)) added.add(spelling, token);
  }
};

Tokenizer::Tokenizer(Vocabulary vocabulary)
    : impl_(std::make_unique<Impl>(std::move(vocabulary))) {}

Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  return impl_->encode(text, [](std::size_t, std::size_t) { return false; });
}

std::vector<Token> Tokenizer::encode_prompt(std::string_view text,
                                            const ControlFilter& filter) const {
  std::vector<Token> tokens = impl_->encode(text, filter);
  if (impl_->wants_bos() && (tokens.empty() || tokens.front() != bos())) {
    tokens.insert(tokens.begin(), *bos());
  }
  return tokens;
}

std::vector<Token> Tokenizer::encode_passage(std::string_view text) const {
  std::vector<Token> tokens = encode(text);
  if (impl_->wants_bos()) tokens.insert(tokens.begin(), *bos());
  if (const std::optional<Token> end = impl_->passage_end()) tokens.push_back(*end);
  return tokens;
}

Tokenizer::Pair Tokenizer::encode_pair(std::string_view first, std::string_view second) const {
  const std::optional<Token> separator = impl_->vocabulary.separator;
  if (!separator) throw InputError("this model's tokenizer has no separator for a pair of texts");
  Pair pair{encode_passage(first)};
  pair.first_size = pair.tokens.size();
  std::ranges::copy(encode(second), std::back_inserter(pair.tokens));
  pair.tokens.push_back(*separator);
  return pair;
}

std::optional<Token> Tokenizer::find_control(std::string_view spelling) const {
  const Token token = impl_->added.match(spelling, [&](Token found) {
    return impl_->is_control(found) && impl_->vocabulary.tokens[found] == spelling;
  });
  return token == kNoToken ? std::nullopt : std::optional(token);
}

std::string_view Tokenizer::bytes(Token token) const {
  if (token >= size()) return {};
  const std::size_t begin = impl_->byte_offsets[token];
  return std::string_view(impl_->all_bytes).substr(begin, impl_->byte_offsets[token + 1] - begin);
}

std::string_view Tokenizer::spelling(Token token) const {
  return token < size() && impl_->is_control(token) ? impl_->vocabulary.tokens[token]
                                                    : bytes(token);
}

std::size_t Tokenizer::size() const {
  return impl_->vocabulary.tokens.size();
}

std::optional<Token> Tokenizer::bos() const {
  return impl_->vocabulary.bos;
}

std::optional<Token> Tokenizer::eos() const {
  return impl_->vocabulary.eos;
}

const std::vector<Token>& Tokenizer::stop_tokens() const {
  return impl_->stop_tokens;
}

bool Tokenizer::is_stop(Token token) const {
  return std::ranges::count(stop_tokens(), token) > 0;
}

bool Tokenizer::adds_space_prefix() const {
  return impl_->vocabulary.model == "llama" && impl_->vocabulary.add_space_prefix;
}

}  // namespace diemux::text
