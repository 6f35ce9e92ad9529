#pragma once

// How ordinary text maps to tokens, in each family of vocabularies.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "model/text/vocabulary.h"

namespace diemux::text {

// Stands for a space, in all but byte-level vocabularies.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";  // U+2581

inline std::string with_spaces(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const bool is_space = spelling.starts_with(kSpaceMark);
    bytes += is_space ? ' ' : spelling[0];
    spelling.remove_prefix(is_space ? kSpaceMark.size() : 1);
  }
  return bytes;
}

class Encoding {
 public:
  virtual ~Encoding() = default;

  // `text` is valid UTF-8, not empty, and lies between added tokens.
  virtual void encode(std::string_view text, std::vector<Token>& out) const = 0;
  // The bytes that a normal or byte token stands for.
  virtual std::string decode(Token token) const = 0;
  virtual bool usually_adds_bos() const = 0;
};

// The vocabulary's tokens and types must outlive the result.
std::unique_ptr<Encoding> byte_pair_encoding(const Vocabulary& vocabulary);
std::unique_ptr<Encoding> sentence_piece_encoding(const Vocabulary& vocabulary);
std::unique_ptr<Encoding> ranked_piece_encoding(const Vocabulary& vocabulary);
std::unique_ptr<Encoding> word_piece_encoding(const Vocabulary& vocabulary);

}  // namespace diemux::text
