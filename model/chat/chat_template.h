#pragma once

// From a conversation to the tokens of a prompt.

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "model/chat/reply_format.h"
#include "model/text/tokenizer.h"

namespace diemux::chat {

struct Prompt {
  std::vector<text::Token> tokens;
  // Lengths of the prefixes that later requests are likely to share, and so where a recurrent
  // state is worth keeping. Ascending, at most four, each above 0 and below tokens.size().
  std::vector<std::uint32_t> snapshot_positions;
  ReplyFormat reply_format;
};

// Immutable, so any number of threads may share one.
class ChatTemplate {
 public:
  // The tokenizer must outlive this. Throws std::runtime_error if the source is not valid Jinja.
  ChatTemplate(const std::string& source, const text::Tokenizer& tokenizer);
  ~ChatTemplate();

  // `messages` and `tools` are those fields of an OpenAI request, unchecked; `variables` is an
  // object of further template variables, such as enable_thinking. The last two may be null.
  // Throws text::InputError, naming the field, for what is malformed or what the template rejects.
  Prompt prompt(const nlohmann::ordered_json& messages, const nlohmann::ordered_json& tools,
                const nlohmann::ordered_json& variables) const;

  // kNone if the model cannot be given tools.
  CallSyntax call_syntax() const;
  // Whether the template reads this variable.
  bool uses_variable(const std::string& name) const;

 private:
  class Impl;
  std::unique_ptr<const Impl> impl_;
};

}  // namespace diemux::chat
