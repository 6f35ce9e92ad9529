#include "model/chat/harmony_reader.h"

#include <algorithm>
#include <array>

#include "model/chat/call_reader.h"
#include "model/chat/json_object.h"
#include "model/chat/marks.h"
#include "model/chat/scanning.h"

namespace diemux::chat {
namespace {

constexpr std::size_t kMaxHeaderBytes = 1024;
constexpr std::string_view kRecipient = "to=";
constexpr std::string_view kNamespace = "functions.";
constexpr std::array<std::string_view, 3> kChannels = {"analysis", "commentary", "final"};
constexpr std::array<std::string_view, 6> kHeaderStarts = {"\xFF",     kRecipient,   "assistant",
                                                           "analysis", "commentary", "final"};

// Takes the parts of a header in any order, since models vary it and leave out marks.
class HeaderParser {
 public:
  explicit HeaderParser(bool is_closed) { header_.is_closed = is_closed; }

  HarmonyHeader parse(std::string_view text) {
    std::size_t known = 0;
    for (std::size_t at = 0; at < text.size();) {
      const std::size_t size = is_space(text[at]) ? 0 : take_part(text.substr(at));
      // Without <|message|>, the body begins with the first word that is no header's.
      if (size == 0 && !is_space(text[at]) && !header_.is_closed) break;
      at += std::max<std::size_t>(size, 1);
      if (size > 0) known = at;
    }
    if (header_.is_closed) header_.size = text.size() + kHarmonyMessage.size();
    if (!header_.is_closed && (has_mark_ || header_.recipient)) header_.size = known;
    return header_.size > 0 ? header_ : HarmonyHeader();
  }

 private:
  // Returns its size, or 0 if there is none.
  std::size_t take_part(std::string_view text) {
    if (const std::string_view mark = mark_at(text); !mark.empty()) {
      has_mark_ = true;
      has_type_ = has_type_ || mark == kHarmonyConstrain;
      return mark.size();
    }
    if (text.starts_with(kRecipient) && !header_.recipient) return take_recipient(text);
    for (const std::string_view channel : kChannels) {
      if (has_channel_ || !text.starts_with(channel)) continue;
      has_channel_ = true;
      header_.is_analysis = channel == "analysis";
      return channel.size();
    }
    const std::string_view word =
        has_type_ || (has_channel_ && header_.recipient) ? "json" : "assistant";
    return text.starts_with(word) && (word == "json" || !has_channel_) ? word.size() : 0;
  }

  std::size_t take_recipient(std::string_view text) {
    const std::string_view whole = text.substr(0, text.find_first_of(" \t\r\xFF"));
    std::string_view name = whole.substr(kRecipient.size());
    if (name == "assistant" || name == "user" || name == "all") return whole.size();
    if (name.starts_with(kNamespace)) name.remove_prefix(kNamespace.size());
    header_.recipient = name;
    return whole.size();
  }

  HarmonyHeader header_;
  bool has_mark_ = false;
  bool has_channel_ = false;
  bool has_type_ = false;
};

// Nothing while more text could change it. Text with no header has one of size 0.
std::optional<HarmonyHeader> read_header(std::string_view pending, bool has_ended) {
  const std::string_view text = trim_left(pending).substr(0, kMaxHeaderBytes);
  if (std::ranges::none_of(kHeaderStarts,
                           [text](auto start) { return may_start_with(text, start); })) {
    return HarmonyHeader();
  }
  const std::size_t close = text.find(kHarmonyMessage);
  const std::size_t end = std::min({close, text.find(kHarmonyEnd), text.find_first_of("{\n")});
  if (end == text.npos && text.size() < kMaxHeaderBytes && !has_ended) return std::nullopt;
  HarmonyHeader header = HeaderParser(end != text.npos && end == close).parse(text.substr(0, end));
  if (header.size > 0) header.size += pending.size() - trim_left(pending).size();
  return header;
}

// The last two begin the next header, where <|end|> is missing.
bool ends_body(std::string_view mark) {
  return mark == kHarmonyEnd || mark == kHarmonyStart || mark == kHarmonyChannel;
}

}  // namespace

void HarmonyReader::advance(std::string& pending, bool has_ended) {
  while (!pending.empty() && !writer_.stopped()) {
    if (!header_) {
      header_ = read_header(pending, has_ended);
      if (!header_) return;
      has_text_ = false;
      searched_ = header_->size;
      // A call keeps its header, in case it turns out to be text.
      if (!header_->recipient) pending.erase(0, header_->size);
    } else if (!(header_->recipient ? read_call(pending, has_ended) : read_text(pending))) {
      return;
    }
  }
}

bool HarmonyReader::read_text(std::string& pending) {
  if (const std::string_view mark = mark_at(pending); !mark.empty()) {
    if (mark == kHarmonyEnd || !ends_body(mark)) pending.erase(0, mark.size());
    if (ends_body(mark)) header_.reset();
    return true;
  }
  if (!std::exchange(has_text_, true)) begin_paragraph(pending, header_->is_analysis);
  const std::string_view text = std::string_view(pending).substr(0, pending.find(kMarkByte));
  if (header_->is_analysis) {
    writer_.add_reasoning(text);
  } else {
    writer_.add_content(text, !format_.tools.empty());
  }
  pending.erase(0, text.size());
  return true;
}

bool HarmonyReader::read_call(std::string& pending, bool has_ended) {
  while ((searched_ = std::min(pending.find(kMarkByte, searched_), pending.size())) <
             pending.size() &&
         !ends_body(mark_at(std::string_view(pending).substr(searched_)))) {
    ++searched_;
  }
  if (searched_ == pending.size() && !has_ended) return false;
  std::string message = pending.substr(0, searched_);
  pending.erase(0, searched_);
  std::string_view body = trim_left(std::string_view(message).substr(header_->size));
  while (body.starts_with(kHarmonyMessage)) body = trim_left(body.substr(kHarmonyMessage.size()));
  const std::string tool = tool_meant();
  std::optional<std::string> arguments = json_arguments(body);
  if (arguments && !format_.tools.empty() && can_be_called(format_, tool, header_->is_closed)) {
    writer_.add_call({tool, std::move(*arguments)});
  } else {
    begin_paragraph(message, /*is_reasoning=*/false);
    writer_.add_content(message, !format_.tools.empty());
  }
  header_.reset();
  return true;
}

// Where a mark is missing, the next word clings to the name.
std::string HarmonyReader::tool_meant() const {
  const std::string& name = *header_->recipient;
  for (const std::string_view word : {"", "json", "commentary", "analysis"}) {
    if (!name.ends_with(word)) continue;
    std::string shorter = name.substr(0, name.size() - word.size());
    if (find_tool(format_, shorter) != nullptr) return shorter;
  }
  return name;
}

void HarmonyReader::begin_paragraph(std::string& pending, bool is_reasoning) const {
  if (is_reasoning ? writer_.has_reasoning() : writer_.has_content()) pending.insert(0, "\n\n");
}

}  // namespace diemux::chat
