// BPE over the characters of a whole text, with marked spaces and a fallback to bytes.

#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>
#include <unordered_map>

#include "model/text/encoding.h"
#include "model/text/merge_table.h"

namespace diemux::text {
namespace {

unsigned char byte_value(std::string_view spelling) {
  unsigned char byte = 0;
  if (spelling.size() != 6 || !spelling.starts_with("<0x") ||
      std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) {
    throw std::runtime_error("the tokenizer has a byte token that is not spelled like <0x0A>");
  }
  return byte;
}

class PieceEncoding : public Encoding {
 public:
  explicit PieceEncoding(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
    byte_tokens_.fill(kNoToken);
    for (Token token = 0; token < vocabulary.tokens.size(); ++token) {
      const std::string& spelling = vocabulary.tokens[token];
      const TokenType type = vocabulary.types[token];
      if (type == TokenType::kNormal) pieces_.emplace(spelling, token);
      if (type == TokenType::kByte) byte_tokens_[byte_value(spelling)] = token;
    }
    if (std::count(byte_tokens_.begin(), byte_tokens_.end(), kNoToken) > 0) {
      throw std::runtime_error("SentencePiece vocabularies without byte tokens are not supported");
    }
  }

  void encode(std::string_view text, std::vector<Token>& out) const override {
    std::string marked(vocabulary_.add_space_prefix ? kSpaceMark : "");
    for (const char& c : text) marked += c == ' ' ? kSpaceMark : std::string_view(&c, 1);
    const std::string_view view = marked;
    std::vector<Symbol> symbols;
    for (std::uint32_t at = 0; at < marked.size(); ++at) {
      if ((marked[at] & 0xC0) != 0x80) symbols.push_back({kNoToken, at, 0});
      ++symbols.back().size;
    }
    for (Symbol& symbol : symbols)
      symbol.token = find_piece(view.substr(symbol.offset, symbol.size));
    merge(view, symbols);
    for (const Symbol& symbol : symbols) {
      if (symbol.token != kNoToken) {
        out.push_back(symbol.token);
        continue;
      }
      for (const unsigned char byte : view.substr(symbol.offset, symbol.size)) {
        out.push_back(byte_tokens_[byte]);
      }
    }
  }

  std::string decode(Token token) const override {
    const std::string_view spelling = vocabulary_.tokens[token];
    if (vocabulary_.types[token] != TokenType::kByte) return with_spaces(spelling);
    return {static_cast<char>(byte_value(spelling))};
  }

  bool usually_adds_bos() const override { return true; }

 protected:
  Token find_piece(std::string_view spelling) const {
    const auto found = pieces_.find(spelling);
    return found == pieces_.end() ? kNoToken : found->second;
  }

 private:
  virtual void merge(std::string_view marked, std::vector<Symbol>& symbols) const = 0;

  const Vocabulary& vocabulary_;
  std::unordered_map<std::string_view, Token> pieces_;
  std::array<Token, 256> byte_tokens_;
};

// SentencePiece, as in Llama 2 and Gemma 3, joins any neighbours that spell a token.
class ScoredPieceEncoding : public PieceEncoding {
 public:
  explicit ScoredPieceEncoding(const Vocabulary& vocabulary)
      : PieceEncoding(vocabulary), scores_(vocabulary.scores) {}

 private:
  void merge(std::string_view marked, std::vector<Symbol>& symbols) const override {
    Merger().run(symbols, [&](const Symbol& left, const Symbol& right) {
      const Token token = find_piece(marked.substr(left.offset, left.size + right.size));
      return token == kNoToken ? std::nullopt : std::optional(Merge{-scores_[token], token});
    });
  }

  const std::vector<float>& scores_;
};

// Gemma 4 joins only the pairs that it lists.
class RankedPieceEncoding : public PieceEncoding {
 public:
  explicit RankedPieceEncoding(const Vocabulary& vocabulary) : PieceEncoding(vocabulary) {
    merges_.read(vocabulary.merges,
                 [this](std::string_view spelling) { return find_piece(spelling); });
  }

 private:
  void merge(std::string_view /*marked*/, std::vector<Symbol>& symbols) const override {
    Merger merger;
    merges_.apply(merger, symbols);
  }

  MergeTable merges_;
};

}  // namespace

std::unique_ptr<Encoding> sentence_piece_encoding(const Vocabulary& vocabulary) {
  const std::vector<float>& scores = vocabulary.scores;
  if (scores.size() != vocabulary.tokens.size() ||
      std::any_of(scores.begin(), scores.end(), [](float score) { return std::isnan(score); })) {
    throw std::runtime_error("the tokenizer lacks a score for some of its tokens");
  }
  return std::make_unique<ScoredPieceEncoding>(vocabulary);
}

std::unique_ptr<Encoding> ranked_piece_encoding(const Vocabulary& vocabulary) {
  if (vocabulary.merges.empty()) throw std::runtime_error("the tokenizer lacks its merges");
  return std::make_unique<RankedPieceEncoding>(vocabulary);
}

}  // namespace diemux::text
