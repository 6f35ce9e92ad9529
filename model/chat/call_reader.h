#pragma once

#include <optional>
#include <string_view>

#include "model/chat/reply_format.h"
#include "model/chat/reply_parser.h"

namespace diemux::chat {

// `body` is what stands between <tool_call> and </tool_call>, or Llama 3's whole reply.
std::optional<ToolCall> read_call(std::string_view body, const ReplyFormat& format);

// False once no continuation of `body` can be a call.
bool may_become_call(std::string_view body, CallSyntax syntax);

}  // namespace diemux::chat
