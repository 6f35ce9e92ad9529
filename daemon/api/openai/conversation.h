#pragma once

#include "daemon/api/fields.h"
#include "model/chat/conversation.h"

namespace diemux::api::openai {

// The fields of a chat request that its template sees. Throws Error.
chat::Conversation read_conversation(const Fields& body);
// Parts of that: one of `tools`, and the fields that are variables of the template.
chat::ToolOffer read_tool(const Fields& tool);
void read_variables(const Fields& body, chat::Conversation& conversation);

}  // namespace diemux::api::openai
