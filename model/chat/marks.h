#pragma once

// Newer families give a reply its structure with control tokens. The reply's parser and the grammar
// see such a token as a mark: the byte 0xFF, which no UTF-8 has, and then its spelling. So text
// that only spells one, as a manual may, is never taken for it.

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

namespace diemux::chat {

inline constexpr char kMarkByte = '\xFF';

inline constexpr std::string_view kHarmonyStart = "\xFF<|start|>";
inline constexpr std::string_view kHarmonyChannel = "\xFF<|channel|>";
inline constexpr std::string_view kHarmonyConstrain = "\xFF<|constrain|>";
inline constexpr std::string_view kHarmonyMessage = "\xFF<|message|>";
inline constexpr std::string_view kHarmonyEnd = "\xFF<|end|>";

inline constexpr std::string_view kGemmaThoughtOpen = "\xFF<|channel>";
inline constexpr std::string_view kGemmaThoughtClose = "\xFF<channel|>";
inline constexpr std::string_view kGemmaCallOpen = "\xFF<|tool_call>";
inline constexpr std::string_view kGemmaCallClose = "\xFF<tool_call|>";
inline constexpr std::string_view kGemmaQuote = "\xFF<|\"|>";

inline constexpr std::string_view kMistralCall = "\xFF[TOOL_CALLS]";
inline constexpr std::string_view kMistralCallId = "\xFF[CALL_ID]";
inline constexpr std::string_view kMistralArguments = "\xFF[ARGS]";

inline constexpr std::array kMarks = {
    kHarmonyStart,     kHarmonyChannel,    kHarmonyConstrain, kHarmonyMessage, kHarmonyEnd,
    kGemmaThoughtOpen, kGemmaThoughtClose, kGemmaCallOpen,    kGemmaCallClose, kGemmaQuote,
    kMistralCall,      kMistralCallId,     kMistralArguments};

inline bool is_mark(std::string_view tag) {
  return tag.starts_with(kMarkByte);
}

inline std::string_view spelling_of(std::string_view tag) {
  return tag.substr(is_mark(tag) ? 1 : 0);
}

// Empty if that control token is no mark.
inline std::string_view mark_spelled(std::string_view spelling) {
  const auto found = std::ranges::find(kMarks, spelling, spelling_of);
  return found == kMarks.end() ? std::string_view() : *found;
}

// The one that `text` starts with, or else nothing.
inline std::string_view mark_at(std::string_view text) {
  const auto found =
      std::ranges::find_if(kMarks, [text](auto mark) { return text.starts_with(mark); });
  return found == kMarks.end() ? std::string_view() : *found;
}

// For a client, to whom a mark is its spelling.
inline std::string spelled_out(std::string_view text) {
  std::string spelled(text);
  std::erase(spelled, kMarkByte);
  return spelled;
}

}  // namespace diemux::chat
