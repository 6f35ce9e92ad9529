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
  // "gpt2" (byte-level BPE), "llama" (SentencePiece), "gemma4" or "bert" (WordPiece).
  std::string model;
  std::string split;  // For "gpt2": how text is cut into words, such as "qwen2".
  std::vector<std::string> tokens;
  std::vector<TokenType> types;
  std::vector<std::string> merges;  // For "gpt2" and "gemma4": "left right", best first.
  std::vector<float> scores;        // For "llama".
  std::optional<Token> bos;         // For "bert", [CLS].
  std::optional<Token> eos;
  std::vector<Token> turn_ends;  // Other tokens that the file says end a reply.
  std::optional<bool> add_bos;   // Unset: as is usual for the model and split.
  bool add_eos = false;          // To a passage.
  bool add_space_prefix = true;  // For "llama".
  // For "bert".
  std::optional<Token> separator;
  std::optional<Token> unknown;
  bool lowercases = true;
  bool strips_accents = true;
};

// Throws std::runtime_error if the file has no tokenizer.
Vocabulary read_vocabulary(const gguf::File& file);

// The default one, or the one with a name such as "tool_use". Empty if the file has none.
std::string read_chat_template(const gguf::File& file, const std::string& name = "");

}  // namespace diemux::text
