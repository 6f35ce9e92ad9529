#pragma once

#include <optional>
#include <string>

#include "model/chat/chat_template.h"
#include "model/gguf/file.h"
#include "model/grammar/grammar.h"
#include "model/text/tokenizer.h"

namespace diemux::service {

// What turns a model's requests into tokens and back. Any number of threads may share it.
struct Language {
  // An empty `chat_template` means the file's own.
  Language(const gguf::File& file, const std::string& chat_template);

  text::Tokenizer tokenizer;
  grammar::Compiler grammars;
  std::optional<chat::ChatTemplate> chat;
  std::string why_no_chat;
  std::string rerank_template;  // With {query} and {document}. Empty if the file has none.
};

}  // namespace diemux::service
