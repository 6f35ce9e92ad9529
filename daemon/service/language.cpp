#include "daemon/service/language.h"

#include <fmt/core.h>

namespace diemux::service {

Language::Language(const gguf::File& file, const std::string& chat_template)
    : tokenizer(text::read_vocabulary(file)),
      grammars(tokenizer),
      rerank_template(file.metadata().get_or<std::string>("tokenizer.chat_template.rerank", "")) {
  if (!chat_template.empty()) {
    chat.emplace(chat_template, tokenizer);
    return;
  }
  // A model without a usable template of its own can still complete text.
  try {
    std::string source = text::read_chat_template(file);
    std::string for_tools = text::read_chat_template(file, "tool_use");
    if (source.empty()) source.swap(for_tools);
    if (source.empty()) throw std::runtime_error("its file has none");
    chat.emplace(source, tokenizer, for_tools);
  } catch (const std::runtime_error& error) {
    why_no_chat = fmt::format(
        "the model has no usable chat template ({}). Use /v1/completions, or give the daemon a "
        "template with --chat-template-file",
        error.what());
  }
}

}  // namespace diemux::service
