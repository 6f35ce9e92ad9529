#pragma once

// How ordinary text maps to tokens, in each family of vocabularies.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "model/text/vocabulary.h"

namespace diemux::text {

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

}  // namespace diemux::text
