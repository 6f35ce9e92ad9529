#pragma once

// A tokenizer's data, as a GGUF file stores it.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace diemux::gguf {
class File;
}

namespace diemux::text {

using Token = std::uint32_t;

// The values of tokenizer.ggml.token_type.
enum class TokenType : std::uint8_t {
  kNormal = 1,
  kUnknown,
  kControl,      // Marks the structure of a prompt, and has no text.
  kUserDefined,  // Text that is always one token, such as <think>.
  kUnused,
  kByte,  // <0x00> to <0xFF>, in SentencePiece vocabularies.
};

struct Vocabulary {
  std::string model;  // "gpt2" (byte-level BPE) or "llama" (SentencePiece).
  std::string split;  // For "gpt2": how text is cut into words, such as "qwen2".
  std::vector<std::string> tokens;
  std::vector<TokenType> types;
  std::vector<std::string> merges;  // For "gpt2": "left right", best first.
  std::vector<float> scores;        // For "llama".
  std::optional<Token> bos;
  std::optional<Token> eos;
  std::vector<Token> turn_ends;  // Other tokens that the file says end a reply.
  std::optional<bool> add_bos;   // Unset: as is usual for the model and split.
  bool add_space_prefix = true;  // For "llama".
};

// Throws std::runtime_error if the file has no tokenizer.
Vocabulary read_vocabulary(const gguf::File& file);

// Empty if the file has none.
std::string read_chat_template(const gguf::File& file);

}  // namespace diemux::text
