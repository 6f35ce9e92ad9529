#include "model/text/vocabulary.h"

#include <fmt/core.h>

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
  return vocabulary;
}

std::string read_chat_template(const gguf::File& file) {
  return file.metadata().get_or("tokenizer.chat_template", std::string());
}

}  // namespace diemux::text
