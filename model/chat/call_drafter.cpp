#include "model/chat/call_drafter.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "model/chat/call_reader.h"
#include "model/chat/harmony_reader.h"
#include "model/chat/markers.h"
#include "model/chat/scanning.h"
#include "model/json/json.h"

namespace diemux::chat {
namespace {

// U+10FFFD, which stands for the rest of the string. After a backslash it is no escape.
constexpr std::string_view kRest = "\xF4\x8F\xBF\xBD";
// A shorter string is soon complete, and a call that is held back can still become text.
constexpr std::size_t kMinStringBytes = 32;
// A < this near the end may begin the tags that close a value without quotes.
constexpr std::size_t kTagBytes = 96;
constexpr std::size_t kMinGrowthBytes = 8;
constexpr std::size_t kDraftsPerLength = 128;

// What closes a string among the arguments, and then the call.
std::string closing_of(CallSyntax syntax) {
  switch (syntax) {
    case CallSyntax::kQwenXml:
      return "\n</parameter>\n</function>\n</tool_call>";
    case CallSyntax::kQwenJson:
      return "\"}}\n</tool_call>";
    case CallSyntax::kGlm:
      return "</arg_value></tool_call>";
    case CallSyntax::kGemma:
      return std::string(kGemmaQuote).append("}").append(kGemmaCallClose);
    default:
      return "\"}";
  }
}

bool may_be_no_string(std::string_view value) {
  return value.starts_with('{') || value.starts_with('[') ||
         value.find_first_not_of("0123456789+-.eE \n") == value.npos;
}

// Without what may turn out to be a tag, or the white space before one, escaped or not.
std::string_view certain_part(std::string_view text) {
  text = text.substr(0, text.find('<', text.size() - std::min(text.size(), kTagBytes)));
  return text.substr(0, text.find_last_not_of(" \n\r\t\\nrt") + 1);
}

}  // namespace

CallDrafter::CallDrafter(ReplyFormat format) : format_(std::move(format)) {
  for (const Tool& tool : format_.tools) {
    schema_bytes_ = std::max(schema_bytes_, tool.parameters.size());
  }
  if (!format_.enforcement) return;
  // A schema may well object to the ending that a draft is given.
  format_.enforcement->objection = [whole = std::move(format_.enforcement->objection)](
                                       const std::string& tool, const std::string& arguments) {
    const std::optional<std::size_t> place = whole(tool, arguments);
    return place < arguments.rfind(kRest) ? place : std::nullopt;
  };
}

std::optional<ToolCall> CallDrafter::draft(std::string_view text) {
  if (text.size() < last_size_) last_size_ = 0;
  const std::size_t growth = (text.size() + schema_bytes_) / kDraftsPerLength;
  if (text.size() < last_size_ + std::max(kMinGrowthBytes, growth)) return std::nullopt;
  last_size_ = text.size();
  // Llama 3's call is one only if nothing follows it.
  if (format_.call_syntax == CallSyntax::kLlama3) return std::nullopt;

  std::optional<ToolCall> call =
      read(std::string(text).append(kRest).append(closing_of(format_.call_syntax)));
  const std::string ending = std::string(kRest) + "\"}";
  if (!call || !call->arguments.ends_with(ending)) return std::nullopt;
  const json::Value arguments = json::parse_embedded(call->arguments);
  if (!arguments.is_object()) return std::nullopt;
  std::string_view value = arguments.back().get_ref<const std::string&>();
  value.remove_suffix(kRest.size());
  const bool has_quotes =
      format_.call_syntax != CallSyntax::kQwenXml && format_.call_syntax != CallSyntax::kGlm;
  if (!has_quotes) value = trim_left(certain_part(value));
  if (value.size() < kMinStringBytes || (!has_quotes && may_be_no_string(value))) {
    return std::nullopt;
  }
  call->arguments.resize(call->arguments.size() - ending.size());
  if (!has_quotes) call->arguments.resize(certain_part(call->arguments).size());
  return call;
}

// Nothing unless the call is free of slips and of doubt.
std::optional<ToolCall> CallDrafter::read(std::string text) const {
  if (format_.call_syntax == CallSyntax::kHarmony) {
    ReplyWriter writer({});
    HarmonyReader(format_, writer).advance(text, /*has_ended=*/true);
    Reply reply = writer.take();
    if (reply.calls.empty()) return std::nullopt;
    return std::move(reply.calls[0]);
  }
  auto verdict = make_reader(format_)->read(text, /*has_ended=*/true);
  if (!verdict || verdict->has_slip || verdict->quotes_tags) return std::nullopt;
  return std::move(verdict->call);
}

}  // namespace diemux::chat
