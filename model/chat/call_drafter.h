#pragma once

// Tells how a call begins while the model is still writing a long string in it, such as a file.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "model/chat/reply_format.h"
#include "model/chat/reply_parser.h"

namespace diemux::chat {

// It closes a copy of the call, and has the usual reader read that. So it knows no form's rules.
class CallDrafter {
 public:
  explicit CallDrafter(ReplyFormat format);

  // The name, and the start of the arguments, which is never a whole JSON object. `text` is the
  // call so far. Often gives nothing, so that the cost of all drafts stays linear in its length.
  std::optional<ToolCall> draft(std::string_view text);

 private:
  std::optional<ToolCall> read(std::string text) const;

  ReplyFormat format_;
  std::size_t schema_bytes_ = 0;  // Of the largest.
  std::size_t last_size_ = 0;
};

}  // namespace diemux::chat
