// SentencePiece's BPE with byte fallback, as in Llama 2 and Mistral.

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>
#include <unordered_map>

#include "model/text/encoding.h"
#include "model/text/merger.h"

namespace diemux::text {
namespace {

constexpr std::string_view kSpaceMark = "\xE2\x96\x81";  // U+2581

unsigned char byte_value(std::string_view spelling) {
  unsigned char byte = 0;
  if (spelling.size() != 6 || !spelling.starts_with("<0x") ||
      std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) {
    throw std::runtime_error("the tokenizer has a byte token that is not spelled like <0x0A>");
  }
  return byte;
}

class SentencePieceEncoding : public Encoding {
 public:
  explicit SentencePieceEncoding(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
    const std::vector<float>& scores = vocabulary.scores;
    if (scores.size() != vocabulary.tokens.size() ||
        std::any_of(scores.begin(), scores.end(), [](float score) { return std::isnan(score); })) {
      throw std::runtime_error("the tokenizer lacks a score for some of its tokens");
    }
    byte_tokens_.fill(kNoToken);
    for (Token token = 0; token < vocabulary.tokens.size(); ++token) {
      const std::string& spelling = vocabulary.tokens[token];
      const TokenType type = vocabulary.types[token];
      if (type == TokenType::kNormal) pieces_.emplace(spelling, Merge{-scores[token], token});
      if (type == TokenType::kByte) byte_tokens_[byte_value(spelling)] = token;
    }
    if (std::count(byte_tokens_.begin(), byte_tokens_.end(), kNoToken) > 0) {
      throw std::runtime_error("SentencePiece vocabularies without byte tokens are not supported");
    }
  }

  void encode(std::string_view text, std::vector<Token>& out) const override {
    std::string marked(vocabulary_.add_space_prefix ? kSpaceMark : "");
    for (const char& c : text) marked += c == ' ' ? kSpaceMark : std::string_view(&c, 1);
    const auto find_piece = [&](std::uint32_t offset, std::uint32_t size) {
      const auto found = pieces_.find(std::string_view(marked).substr(offset, size));
      return found == pieces_.end() ? std::nullopt : std::optional(found->second);
    };
    std::vector<Symbol> symbols;
    for (std::uint32_t at = 0; at < marked.size(); ++at) {
      if ((marked[at] & 0xC0) != 0x80) symbols.push_back({kNoToken, at, 0});
      ++symbols.back().size;
    }
    Merger().run(symbols, [&](const Symbol& left, const Symbol& right) {
      return find_piece(left.offset, left.size + right.size);
    });
    for (const Symbol& symbol : symbols) {
      if (const std::optional<Merge> piece = find_piece(symbol.offset, symbol.size)) {
        out.push_back(piece->token);
        continue;
      }
      for (const unsigned char byte : marked.substr(symbol.offset, symbol.size)) {
        out.push_back(byte_tokens_[byte]);
      }
    }
  }

  std::string decode(Token token) const override {
    std::string_view spelling = vocabulary_.tokens[token];
    if (vocabulary_.types[token] == TokenType::kByte) {
      return {static_cast<char>(byte_value(spelling))};
    }
    std::string bytes;
    while (!spelling.empty()) {
      const bool is_space = spelling.starts_with(kSpaceMark);
      bytes += is_space ? ' ' : spelling[0];
      spelling.remove_prefix(is_space ? kSpaceMark.size() : 1);
    }
    return bytes;
  }

  bool usually_adds_bos() const override { return true; }

 private:
  const Vocabulary& vocabulary_;
  std::unordered_map<std::string_view, Merge> pieces_;
  std::array<Token, 256> byte_tokens_;
};

}  // namespace

std::unique_ptr<Encoding> sentence_piece_encoding(const Vocabulary& vocabulary) {
  return std::make_unique<SentencePieceEncoding>(vocabulary);
}

}  // namespace diemux::text
