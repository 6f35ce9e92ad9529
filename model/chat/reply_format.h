#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace diemux::chat {

// How a model writes a tool call.
enum class CallSyntax {
  kNone,
  kQwenXml,   // <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
  kQwenJson,  // <tool_call>{"name": NAME, "arguments": {...}}</tool_call>
  kLlama3,    // {"name": NAME, "parameters": {...}}, as the whole reply
  kGlm,       // <tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>
  kGemma,     // <|tool_call>call:NAME{KEY:<|"|>VALUE<|"|>}<tool_call|>
  kMistral,   // [TOOL_CALLS]NAME[ARGS]{...}
  kHarmony,   // A message to=functions.NAME. Reasoning and answers are messages too.
};

// What stands around reasoning.
struct ThoughtTags {
  std::string_view open = "<think>";
  std::string_view close = "</think>";
  std::string_view label;  // It follows the opening tag.
};

enum class Reasoning {
  kNone,
  kOptional,  // The reply may begin with the opening tag.
  kOpen,      // The prompt ends after that tag.
};

struct Tool {
  std::string name;
  std::string parameters;  // A JSON schema.
  bool strict = false;     // The client wants arguments that are sure to match it.
};

// What a grammar has made sure of. The parser then reads as calls just what the grammar took for
// calls, so that none escapes its schema.
struct Enforcement {
  bool allows_prose = false;  // Otherwise the answer is calls alone, or JSON alone.
  // The first byte of these arguments that the tool's schema does not allow, if any. XML does not
  // say whether 7 is a number or a string.
  std::function<std::optional<std::size_t>(const std::string& tool, const std::string& arguments)>
      objection;
};

// What a reply may hold. By default, plain text.
struct ReplyFormat {
  Reasoning reasoning = Reasoning::kNone;
  CallSyntax call_syntax = CallSyntax::kNone;
  std::vector<Tool> tools;          // With none, nothing is read as a call.
  bool drop_leading_space = false;  // SentencePiece puts one before the first word.
  std::optional<Enforcement> enforcement;
  ThoughtTags thought;
};

// Null if it was not offered.
inline const Tool* find_tool(const ReplyFormat& format, std::string_view name) {
  const auto found = std::ranges::find(format.tools, name, &Tool::name);
  return found == format.tools.end() ? nullptr : &*found;
}

}  // namespace diemux::chat
