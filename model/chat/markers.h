#pragma once

// The text that gives a reply its structure.

#include <array>
#include <string_view>

namespace diemux::chat {

inline constexpr std::string_view kThinkOpen = "<think>";
inline constexpr std::string_view kThinkClose = "</think>";
inline constexpr std::string_view kCallOpen = "<tool_call>";
inline constexpr std::string_view kCallClose = "</tool_call>";
inline constexpr std::string_view kFunctionOpen = "<function=";
inline constexpr std::string_view kFunctionClose = "</function>";
inline constexpr std::string_view kParameterOpen = "<parameter=";
inline constexpr std::string_view kParameterClose = "</parameter>";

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

// Empty unless `text` ends with one.
inline std::string_view value_end_of(std::string_view text) {
  std::string_view found;
  for (const std::string_view end : kValueEnds) {
    if (text.ends_with(end) && end.size() > found.size()) found = end;
  }
  return found;
}

// Under a grammar, a Llama 3 call begins with one of these and the name, white space aside.
inline constexpr std::array<std::string_view, 2> kLlamaCallStarts = {
    R"({"name":")", R"({"type":"function","name":")"};

}  // namespace diemux::chat
