#pragma once

#include <string>
#include <vector>

namespace diemux::chat {

// How a model writes a tool call.
enum class CallSyntax {
  kNone,
  kQwenXml,   // <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
  kQwenJson,  // <tool_call>{"name": NAME, "arguments": {...}}</tool_call>
  kLlama3,    // {"name": NAME, "parameters": {...}}, as the whole reply
};

enum class Reasoning {
  kNone,
  kOptional,  // The reply may begin with <think>.
  kOpen,      // The prompt ends inside <think>.
};

struct Tool {
  std::string name;
  std::string parameters;  // A JSON schema.
  bool strict = false;     // The client wants arguments that are sure to match it.
};

// What a reply may hold. By default, plain text.
struct ReplyFormat {
  Reasoning reasoning = Reasoning::kNone;
  CallSyntax call_syntax = CallSyntax::kNone;
  std::vector<Tool> tools;          // With none, nothing is read as a call.
  bool drop_leading_space = false;  // SentencePiece puts one before the first word.
};

}  // namespace diemux::chat
