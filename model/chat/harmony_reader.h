#pragma once

// Reads a reply of gpt-oss. It is a row of messages, each with a header that says what it is:
//   <|channel|>analysis<|message|>REASONING<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>{...}
// The prompt has begun the first header, and a stop token ends the last message.

#include <optional>
#include <string>

#include "model/chat/reply_format.h"
#include "model/chat/reply_writer.h"

namespace diemux::chat {

struct HarmonyHeader {
  std::size_t size = 0;
  bool is_analysis = false;
  bool is_closed = false;                // By <|message|>.
  std::optional<std::string> recipient;  // Without "functions.".
};

class HarmonyReader {
 public:
  // Both must outlive this.
  HarmonyReader(const ReplyFormat& format, ReplyWriter& writer)
      : format_(format), writer_(writer) {}

  // Takes from `pending` what is certain.
  void advance(std::string& pending, bool has_ended);
  bool is_in_content() const { return header_ && !header_->is_analysis && !header_->recipient; }
  bool is_in_call() const { return header_ && header_->recipient; }

 private:
  // These return whether they got any further.
  bool read_text(std::string& pending);
  bool read_call(std::string& pending, bool has_ended);
  std::string tool_meant() const;
  void begin_paragraph(std::string& pending, bool is_reasoning) const;

  const ReplyFormat& format_;
  ReplyWriter& writer_;
  std::optional<HarmonyHeader> header_;  // Of the message that is being read.
  bool has_text_ = false;                // That message has.
  std::size_t searched_ = 0;
};

}  // namespace diemux::chat
