#pragma once

// The text that gives a reply its structure.

#include <array>
#include <span>
#include <string_view>

#include "model/chat/marks.h"
#include "model/chat/reply_format.h"

namespace diemux::chat {

inline constexpr ThoughtTags kMistralThought{"[THINK]", "[/THINK]"};
inline constexpr ThoughtTags kGemmaThought{kGemmaThoughtOpen, kGemmaThoughtClose, "thought"};
inline constexpr ThoughtTags kHarmonyThought{kHarmonyChannel, kHarmonyEnd, "analysis"};

inline constexpr std::string_view kCallOpen = "<tool_call>";
inline constexpr std::string_view kCallClose = "</tool_call>";
inline constexpr std::string_view kFunctionOpen = "<function=";
inline constexpr std::string_view kFunctionClose = "</function>";
inline constexpr std::string_view kParameterOpen = "<parameter=";
inline constexpr std::string_view kParameterClose = "</parameter>";

inline constexpr std::string_view kKeyOpen = "<arg_key>";
inline constexpr std::string_view kKeyClose = "</arg_key>";
inline constexpr std::string_view kValueOpen = "<arg_value>";
inline constexpr std::string_view kValueClose = "</arg_value>";
inline constexpr std::array kGlmTags = {kCallOpen, kCallClose, kKeyOpen,
                                        kKeyClose, kValueOpen, kValueClose};

inline constexpr std::string_view kGemmaCallLabel = "call:";
// A key that holds one of these has to be quoted.
inline constexpr std::string_view kGemmaBareEnds = ":,{}[]\n\xFF";

// Empty for the forms in which a call cannot stand amid other text.
inline std::string_view call_opener(CallSyntax syntax) {
  using enum CallSyntax;
  if (syntax == kQwenXml || syntax == kQwenJson || syntax == kGlm) return kCallOpen;
  return syntax == kGemma ? kGemmaCallOpen : syntax == kMistral ? kMistralCall : "";
}

inline bool has_marks(CallSyntax syntax) {
  return syntax == CallSyntax::kHarmony || is_mark(call_opener(syntax));
}

// Under a grammar, a value of the XML form ends with the first of these to be completed; or with
// the longest, of several at once. The first is the usual one, and the others are a model's slips.
inline constexpr std::array<std::string_view, 11> kValueEnds = {"\n</parameter>",
                                                                "\n<parameter=",
                                                                "\n</function>\n</tool_call>",
                                                                "</parameter><parameter=",
                                                                "</parameter> <parameter=",
                                                                "</parameter>\n<parameter=",
                                                                "</parameter>\n\n<parameter=",
                                                                "</parameter></function>",
                                                                "</parameter> </function>",
                                                                "</parameter>\n</function>",
                                                                "</parameter>\n\n</function>"};

inline std::span<const std::string_view> value_ends(CallSyntax syntax) {
  if (syntax == CallSyntax::kGlm) return {&kValueClose, 1};
  return kValueEnds;
}

// Empty unless `text` ends with one.
inline std::string_view value_end_of(std::string_view text, CallSyntax syntax) {
  std::string_view found;
  for (const std::string_view end : value_ends(syntax)) {
    if (text.ends_with(end) && end.size() > found.size()) found = end;
  }
  return found;
}

// Under a grammar, a Llama 3 call begins with one of these and the name, white space aside.
inline constexpr std::array<std::string_view, 2> kLlamaCallStarts = {
    R"({"name":")", R"({"type":"function","name":")"};

}  // namespace diemux::chat
