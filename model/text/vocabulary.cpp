#include "model/text/vocabulary.h"

#include <fmt/core.h>

#include <algorithm>

#include "model/gguf/file.h"

namespace diemux::text {
namespace {

std::vector<TokenType> read_types(const gguf::Metadata& metadata, std::size_t count) {
  constexpr auto kNormal = static_cast<std::int32_t>(TokenType::kNormal);
  constexpr auto kLast = static_cast<std::int32_t>(TokenType::kByte);
  std::vector<TokenType> types;
  for (const std::int32_t type :
       metadata.get_or("tokenizer.ggml.token_type", std::vector<std::int32_t>(count, kNormal))) {
    types.push_back(type < kNormal || type > kLast ? TokenType::kUnused
                                                   : static_cast<TokenType>(type));
  }
  return types;
}

// Older files leave out what BERT's own vocabulary has.
void read_word_piece_settings(const gguf::Metadata& metadata, Vocabulary& vocabulary) {
  const auto find = [&](const char* key, std::string_view spelling) -> std::optional<Token> {
    if (metadata.has(key)) return metadata.get<Token>(key);
    const auto found = std::ranges::find(vocabulary.tokens, spelling);
    if (found == vocabulary.tokens.end()) return std::nullopt;
    return found - vocabulary.tokens.begin();
  };
  if (const auto first = find("tokenizer.ggml.cls_token_id", "[CLS]")) vocabulary.bos = first;
  vocabulary.separator = find("tokenizer.ggml.seperator_token_id", "[SEP]");  // So GGUF spells it.
  vocabulary.unknown = find("tokenizer.ggml.unknown_token_id", "[UNK]");
  vocabulary.lowercases = metadata.get_or("tokenizer.ggml.normalizer.lowercase", true);
  vocabulary.strips_accents =
      metadata.get_or("tokenizer.ggml.normalizer.strip_accents", vocabulary.lowercases);
  vocabulary.add_bos = true;
}

// Ollama's files leave these to the architecture.
void complete_from_architecture(const gguf::Metadata& metadata, Vocabulary& vocabulary) {
  const std::string architecture = metadata.get_or("general.architecture", std::string());
  if (architecture == "gptoss" && (vocabulary.split.empty() || vocabulary.split == "default")) {
    vocabulary.split = "gpt-4o";
  }
  if (vocabulary.model == "llama" && vocabulary.split == "gemma4") vocabulary.model = "gemma4";
  if (architecture.starts_with("gemma") && !metadata.has("tokenizer.ggml.add_space_prefix")) {
    vocabulary.add_space_prefix = false;
  }
}

}  // namespace

Vocabulary read_vocabulary(const gguf::File& file) {
  const gguf::Metadata& metadata = file.metadata();
  if (!metadata.has("tokenizer.ggml.tokens")) {
    throw gguf::Error(
        fmt::format("{} has no tokenizer, so it cannot read or write text", file.path()));
  }
  Vocabulary vocabulary;
  vocabulary.model = metadata.get<std::string>("tokenizer.ggml.model");
  vocabulary.split = metadata.get_or("tokenizer.ggml.pre", std::string());
  vocabulary.tokens = metadata.strings("tokenizer.ggml.tokens");
  vocabulary.types = read_types(metadata, vocabulary.tokens.size());
  vocabulary.merges = metadata.get_or("tokenizer.ggml.merges", vocabulary.merges);
  vocabulary.scores = metadata.get_or("tokenizer.ggml.scores", vocabulary.scores);
  vocabulary.bos = metadata.find<Token>("tokenizer.ggml.bos_token_id");
  vocabulary.eos = metadata.find<Token>("tokenizer.ggml.eos_token_id");
  vocabulary.turn_ends = metadata.get_or("diemux.stop_token_ids", vocabulary.turn_ends);
  for (const char* key : {"tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"}) {
    if (const auto token = metadata.find<Token>(key)) vocabulary.turn_ends.push_back(*token);
  }
  // Ollama's converter lists them all.
  for (const Token token : metadata.get_or("tokenizer.ggml.eos_token_ids", std::vector<Token>())) {
    vocabulary.turn_ends.push_back(token);
  }
  vocabulary.add_bos = metadata.find<bool>("tokenizer.ggml.add_bos_token");
  vocabulary.add_space_prefix = metadata.get_or("tokenizer.ggml.add_space_prefix", true);
  vocabulary.add_eos = metadata.get_or("tokenizer.ggml.add_eos_token", false);
  complete_from_architecture(metadata, vocabulary);
  if (vocabulary.model == "bert") read_word_piece_settings(metadata, vocabulary);
  if (vocabulary.model == "gemma4") {
    vocabulary.add_bos = true;  // The first files say otherwise, but the model needs it.
    vocabulary.add_space_prefix = false;
  }
  return vocabulary;
}

std::string read_chat_template(const gguf::File& file, const std::string& name) {
  const std::string key = "tokenizer.chat_template" + (name.empty() ? name : "." + name);
  return file.metadata().get_or(key, std::string());
}

}  // namespace diemux::text
