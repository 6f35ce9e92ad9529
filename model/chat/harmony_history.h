#pragma once

// What gpt-oss's template needs, and clients do not know.

#include <span>
#include <vector>

#include "model/chat/conversation.h"

namespace diemux::chat {

// It shows only a message's first call, and takes a result for that of the call before it. So each
// call gets a message, and then its result. Text beside a call joins the reasoning.
std::vector<Message> harmony_messages(std::span<const Message> messages);

// It fails on a tool with no description, and on a choice whose default is no string.
std::vector<ToolOffer> harmony_tools(std::span<const ToolOffer> tools);

}  // namespace diemux::chat
