#pragma once

// Gives a conversation the shape that templates expect. Everything here throws Unfit.

#include <cstddef>
#include <span>
#include <vector>

#include "model/chat/conversation.h"
#include "model/chat/reply_format.h"
#include "model/jinja/value.h"

namespace diemux::chat {

// What a template can express.
struct Abilities {
  CallSyntax call_syntax = CallSyntax::kNone;
  bool developer_role = false;
  bool later_system_messages = false;
  // Where it looks for an earlier message's reasoning. Empty for a part of the content.
  std::string_view reasoning_key = "reasoning_content";
  bool short_call_ids = false;        // It takes only those of nine characters.
  std::vector<Effort> effort_levels;  // Those that it does not refuse, if it reads any.
};

jinja::List message_values(std::span<const Message> messages, const Abilities& abilities);

// Of message_values(), with an empty message of the user's before the first that is no
// instruction. Nothing if that one is the user's already.
std::optional<jinja::List> with_user_first(jinja::List messages);

// Of message_values(), with the user and the assistant taking turns, as Gemma 3 and Mistral demand.
jinja::List in_turns(const jinja::List& messages);

// Also appends each tool to `described`.
jinja::List tool_values(std::span<const ToolOffer> tools, const Abilities& abilities,
                        std::vector<Tool>& described);

// The client's variables, and those that say how much to reason.
jinja::Dict variable_values(const Conversation& conversation, const Abilities& abilities);

// Of message_values(). Tool results that follow one another make one turn.
std::size_t turns_after_last_user(const jinja::List& messages);

}  // namespace diemux::chat
