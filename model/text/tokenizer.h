#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "model/text/vocabulary.h"

namespace diemux::text {

// The fault lies with what the client sent, and the message is for the client.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Immutable, so any number of threads may share one. The encoders throw InputError for text that
// is not UTF-8.
class Tokenizer {
 public:
  // Whether the control token spelled at these bytes of the text is meant as one.
  using ControlFilter = std::function<bool(std::size_t offset, std::size_t size)>;

  struct Pair {
    std::vector<Token> tokens;
    std::size_t first_size = 0;  // So many have BERT's token type 0, and the rest have type 1.
  };

  // Throws std::runtime_error, naming what is unsupported or inconsistent.
  explicit Tokenizer(Vocabulary vocabulary);
  ~Tokenizer();

  // Adds no BOS and reads no control tokens.
  std::vector<Token> encode(std::string_view text) const;

  // A whole prompt. Starts with one BOS if the model wants it, whether or not the text spells it.
  // Without a filter every control token is read, as a plain completion needs.
  std::vector<Token> encode_prompt(std::string_view text, const ControlFilter& filter = {}) const;

  // Text to embed, between [CLS] and [SEP], or between the BOS and EOS that the file asks for.
  // Reads no control tokens.
  std::vector<Token> encode_passage(std::string_view text) const;
  // As [CLS] first [SEP] second [SEP]. Throws InputError if the tokenizer is not WordPiece.
  Pair encode_pair(std::string_view first, std::string_view second) const;

  std::optional<Token> find_control(std::string_view spelling) const;

  // What a token adds to a reply; maybe only part of a character. Empty for control tokens, and
  // for ids past the vocabulary, which a padded output layer can produce.
  std::string_view bytes(Token token) const;
  // The same, but control tokens give their spelling.
  std::string_view spelling(Token token) const;

  std::size_t size() const;
  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  // The tokens that end a reply.
  const std::vector<Token>& stop_tokens() const;
  bool is_stop(Token token) const;
  // Whether text is encoded as if a space came before it.
  bool adds_space_prefix() const;

 private:
  class Impl;
  std::unique_ptr<const Impl> impl_;
};

}  // namespace diemux::text
