#pragma once

// Checks the messages and tools of an OpenAI request, and gives them the shape that templates
// expect. Everything here throws text::InputError, naming the field.

#include <cstddef>
#include <vector>

#include "model/chat/reply_format.h"
#include "model/jinja/value.h"

namespace diemux::chat {

// What a template can express.
struct Abilities {
  CallSyntax call_syntax = CallSyntax::kNone;
  bool developer_role = false;
  bool later_system_messages = false;
};

jinja::List normalize_messages(const jinja::Value& messages, const Abilities& abilities);

// Also appends each tool to `described`.
jinja::List normalize_tools(const jinja::Value& tools, const Abilities& abilities,
                            std::vector<Tool>& described);

// Of normalized messages. Tool results that follow one another make one turn.
std::size_t turns_after_last_user(const jinja::List& messages);

}  // namespace diemux::chat
