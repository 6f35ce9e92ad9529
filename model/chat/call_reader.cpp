#include "model/chat/call_reader.h"

#include <algorithm>
#include <cctype>
#include <span>

#include "model/chat/markers.h"
#include "model/chat/scanning.h"
#include "model/chat/tags.h"

namespace diemux::chat {
namespace {

Start starts_with_any(std::string_view text, std::span<const std::string_view> starts,
                      bool has_ended) {
  Start found = Start::kNo;
  for (const std::string_view start : starts) {
    if (text.starts_with(start)) return Start::kYes;
    if (!has_ended && start.starts_with(text)) found = Start::kUnsure;
  }
  return found;
}

Start qwen_start(const ReplyFormat& format, std::string_view text, Place place, bool has_ended) {
  const Tag tag = tag_at(text, 0, has_ended);
  if (tag.is(Tag::Kind::kUnsure)) return Start::kUnsure;
  // A grammar follows no call in JSON that lacks its opening tag.
  const bool is_bare_call =
      format.call_syntax == CallSyntax::kQwenXml
          ? tag.is(Tag::Kind::kOpensFunction) && (!place.is_after_broken_call || format.enforcement)
          : text[0] == '{' && !format.enforcement && !place.is_after_broken_call &&
                place.is_at_line_start;
  return tag.is(Tag::Kind::kOpensCall) || is_bare_call ? Start::kYes : Start::kNo;
}

// Of a call that lacks its opening tag, so that only an offered tool's name tells it from prose.
Start bare_start(const ReplyFormat& format, std::string_view text, bool has_ended) {
  using Followers = std::vector<std::string_view>;
  const bool is_gemma = format.call_syntax == CallSyntax::kGemma;
  const Followers followers =
      is_gemma ? Followers{"{"}
      : format.call_syntax == CallSyntax::kMistral
          ? Followers{kMistralArguments, kMistralCallId}
          : Followers{kKeyOpen, "\n<arg_key>", kCallClose, "\n</tool_call>"};
  Start found = Start::kNo;
  for (const Tool& tool : format.tools) {
    const std::string head = std::string(is_gemma ? kGemmaCallLabel : "") + tool.name;
    if (text.starts_with(head)) {
      found = std::max(found, starts_with_any(text.substr(head.size()), followers, has_ended));
    } else if (!has_ended && head.starts_with(text)) {
      found = std::max(found, Start::kUnsure);
    }
  }
  return found;
}

}  // namespace

Start call_start(const ReplyFormat& format, std::string_view text, Place place, bool has_ended) {
  const CallSyntax syntax = format.call_syntax;
  if (syntax == CallSyntax::kQwenXml || syntax == CallSyntax::kQwenJson) {
    return qwen_start(format, text, place, has_ended);
  }
  // GLM's reader is also shown stray tags, since they tell of a slip.
  const std::string_view opener = call_opener(syntax);
  const bool minds_strays = syntax == CallSyntax::kGlm && !format.enforcement;
  const Start tagged = minds_strays ? starts_with_any(text, kGlmTags, has_ended)
                                    : starts_with_any(text, {&opener, 1}, has_ended);
  const bool may_be_bare =
      place.is_at_line_start && !place.is_after_broken_call && !format.enforcement;
  return tagged == Start::kNo && may_be_bare ? bare_start(format, text, has_ended) : tagged;
}

bool can_be_called(const ReplyFormat& format, std::string_view name, bool is_well_formed) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  };
  return find_tool(format, name) != nullptr ||
         (is_well_formed && !name.empty() && std::ranges::all_of(name, is_plain));
}

std::unique_ptr<CallReader> make_reader(const ReplyFormat& format) {
  switch (format.call_syntax) {
    case CallSyntax::kQwenXml:
      return make_xml_reader(format);
    case CallSyntax::kGlm:
      return make_glm_reader(format);
    case CallSyntax::kGemma:
      return make_gemma_reader(format);
    case CallSyntax::kMistral:
      return make_mistral_reader(format);
    default:
      return make_json_reader(format);
  }
}

}  // namespace diemux::chat
