#pragma once

#include <ostream>

#include "model/chat/reply_parser.h"

namespace diemux::chat {

inline void PrintTo(const Reply& reply, std::ostream* out) {
  *out << "reasoning [" << reply.reasoning << "] content [" << reply.content << "]";
  for (const ToolCall& call : reply.calls) *out << " call " << call.name << call.arguments;
}

}  // namespace diemux::chat
