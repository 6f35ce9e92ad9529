#pragma once

// From a conversation to the tokens of a prompt.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "model/chat/conversation.h"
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

// The rendered prompt is over the caller's limit, and has not been tokenized.
struct TooMuchText : std::exception {
  explicit TooMuchText(std::size_t size) : bytes(size) {}

  std::size_t bytes;
};

// Immutable, so any number of threads may share one.
class ChatTemplate {
 public:
  // The tokenizer must outlive this. Throws std::runtime_error if the source is not valid Jinja.
  // Some models have a second template for conversations with tools. It is ignored if it cannot be
  // read, or has no supported form of call.
  ChatTemplate(const std::string& source, const text::Tokenizer& tokenizer,
               const std::string& tool_use_source = "");
  ~ChatTemplate();

  // Throws Unfit for a part that the template cannot express, and text::InputError if the template
  // itself rejects the conversation. Heeds the thread's work::Budget.
  Prompt prompt(const Conversation& conversation, std::size_t max_bytes = SIZE_MAX) const;

  // kNone if the model cannot be given tools.
  CallSyntax call_syntax() const;

 private:
  class Impl;
  std::unique_ptr<const Impl> impl_;
  std::unique_ptr<const Impl> for_tools_;  // Mostly null.
};

}  // namespace diemux::chat
