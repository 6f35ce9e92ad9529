// Mistral's form, in which one of the two marks may be missing or doubled.

#include "model/chat/call_reader.h"
#include "model/chat/cursor.h"
#include "model/chat/json_object.h"
#include "model/chat/marks.h"

namespace diemux::chat {
namespace {

class MistralReader : public CallReader {
 public:
  explicit MistralReader(const ReplyFormat& format) : format_(format) {}

  std::optional<Verdict> read(std::string_view text, bool has_ended) override {
    if (!object_) {
      Cursor cursor(text, 0, has_ended);
      const bool is_call = read_head(cursor);
      if (cursor.is_unsure()) return std::nullopt;
      if (!is_call) return Verdict{0};
      object_.emplace(cursor.at());
    }
    if (!object_->scan(text) && !has_ended) return std::nullopt;
    const std::size_t end = object_->end();
    if (!object_->is_closed()) return Verdict{end};
    const std::string_view next = trim_left(text.substr(end));
    if (!format_.enforcement) {
      if (next.empty() && !has_ended) return std::nullopt;
      if (!next.empty() && continues_json(next[0])) return Verdict{end};
    }
    std::optional<std::string> arguments = json_arguments(object_->object_in(text));
    if (!arguments) return Verdict{end};
    return Verdict{end, ToolCall{name_, std::move(*arguments)}};
  }

 private:
  bool read_head(Cursor& cursor) {
    const bool has_open = cursor.take_all(kMistralCall) > 0;
    name_ = cursor.take_name();
    // Mistral Small 3.2 sees one in each earlier call.
    if (cursor.take(kMistralCallId)) cursor.take_name();
    const bool has_arguments_mark = cursor.take_all(kMistralArguments) > 0;
    cursor.skip_spaces();
    return cursor.sees("{") && can_be_called(format_, name_, has_open && has_arguments_mark);
  }

  const ReplyFormat& format_;
  std::string name_;
  std::optional<ObjectScanner> object_;
};

}  // namespace

std::unique_ptr<CallReader> make_mistral_reader(const ReplyFormat& format) {
  return std::make_unique<MistralReader>(format);
}

}  // namespace diemux::chat
