// Byte-level BPE, as in GPT-2, Llama 3 and Qwen.

#include <array>
#include <unordered_map>

#include "model/text/encoding.h"
#include "model/text/merge_table.h"
#include "model/text/utf8.h"
#include "model/text/word_splitter.h"

namespace diemux::text {
namespace {

// Tokens are spelled with one visible character for each byte. Bytes that are visible in Latin-1
// stand for themselves, and the others take the characters from U+0100 on, in order.
constexpr std::array<std::int16_t, 0x144> kByteOfCharacter = [] {
  std::array<std::int16_t, 0x144> bytes{};
  bytes.fill(-1);
  std::size_t spare = 0x100;
  for (std::int16_t byte = 0; byte < 0x100; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[visible ? byte : spare++] = byte;
  }
  return bytes;
}();

// What is not spelled in that alphabet stands for itself.
std::string spelled_bytes(std::string_view spelling) {
  std::string bytes;
  for (std::size_t at = 0; at < spelling.size(); ++at) {
    std::size_t code = static_cast<unsigned char>(spelling[at]);
    if (code >= 0x80) {
      if (code < 0xC2 || code > 0xDF || ++at == spelling.size()) return std::string(spelling);
      code = (code & 0x1F) << 6 | (spelling[at] & 0x3F);
    }
    if (code >= kByteOfCharacter.size() || kByteOfCharacter[code] < 0) return std::string(spelling);
    bytes += static_cast<char>(kByteOfCharacter[code]);
  }
  return bytes;
}

class BytePairEncoding : public Encoding {
 public:
  explicit BytePairEncoding(const Vocabulary& vocabulary)
      : spellings_(vocabulary.tokens), splitter_(vocabulary.split) {
    // Normal tokens only, so that no text can merge into a control token.
    for (Token token = 0; token < spellings_.size(); ++token) {
      if (vocabulary.types[token] == TokenType::kNormal) words_.emplace(decode(token), token);
    }
    for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
      byte_tokens_[byte] = find_word(std::string(1, static_cast<char>(byte)));
    }
    merges_.read(vocabulary.merges,
                 [this](std::string_view spelling) { return find_word(spelled_bytes(spelling)); });
    if (!splitter_.rule().keeps_known_words) words_ = decltype(words_)();
  }

  void encode(std::string_view text, std::vector<Token>& out) const override {
    std::string normalized;
    if (splitter_.rule().normalizes) text = normalized = to_nfc(text);
    Merger merger;
    std::vector<Symbol> symbols;
    splitter_.split(text, [&](std::string_view word) {
      work::check();
      const Token whole = words_.empty() ? kNoToken : find_word(std::string(word));
      if (whole != kNoToken) return out.push_back(whole);
      symbols.clear();
      for (const unsigned char byte : word) {
        // Like the reference, skip a byte that has no token. SmolLM2 lacks a few.
        if (byte_tokens_[byte] != kNoToken) symbols.push_back({byte_tokens_[byte], 0, 1});
      }
      merges_.apply(merger, symbols);
      for (const Symbol& symbol : symbols) out.push_back(symbol.token);
    });
  }

  std::string decode(Token token) const override { return spelled_bytes(spellings_[token]); }
  bool usually_adds_bos() const override { return splitter_.rule().adds_bos; }

 private:
  Token find_word(const std::string& bytes) const {
    const auto found = words_.find(bytes);
    return found == words_.end() ? kNoToken : found->second;
  }

  const std::vector<std::string>& spellings_;
  WordSplitter splitter_;
  std::unordered_map<std::string, Token> words_;
  std::array<Token, 256> byte_tokens_;
  MergeTable merges_;
};

}  // namespace

std::unique_ptr<Encoding> byte_pair_encoding(const Vocabulary& vocabulary) {
  return std::make_unique<BytePairEncoding>(vocabulary);
}

}  // namespace diemux::text
