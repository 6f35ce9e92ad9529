#include "model/chat/reply_writer.h"

#include "model/chat/marks.h"
#include "model/chat/scanning.h"

namespace diemux::chat {

std::string ReplyWriter::Spacing::pass(std::string_view text) {
  const std::string_view solid = trim_right(text);
  if (solid.empty()) {
    held_ += text;
    return {};
  }
  std::string passed = std::exchange(held_, text.substr(solid.size())).append(solid);
  if (!std::exchange(has_text_, true) && drops_leading_) passed = std::string(trim_left(passed));
  return passed;
}

ReplyWriter::ReplyWriter(std::vector<std::string> stop_strings) : stops_(std::move(stop_strings)) {
  reasoning_.drop_leading();
}

void ReplyWriter::add_reasoning(std::string_view text) {
  reply_.reasoning += reasoning_.pass(spelled_out(text));
}

void ReplyWriter::add_content(std::string_view text, bool may_precede_call) {
  reply_.content += stops_.feed(content_.pass(spelled_out(text)));
  if (!may_precede_call) reply_.content += stops_.feed(content_.release());
}

void ReplyWriter::add_call(ToolCall call) {
  reply_.calls.push_back(std::move(call));
  made_call_ = true;
  content_.drop_leading();
}

void ReplyWriter::add_control(std::string_view spelling) {
  reply_.content += stops_.feed(content_.release());
  reply_.content += stops_.feed(spelling, /*is_shown=*/false);
}

void ReplyWriter::finish() {
  if (!made_call_) reply_.content += stops_.feed(content_.release());
  reply_.content += stops_.finish();
}

}  // namespace diemux::chat
