// Qwen's XML form, in which one tag may be missing, doubled or out of place.

#include <algorithm>

#include "model/chat/call_reader.h"
#include "model/chat/scanning.h"
#include "model/chat/xml_arguments.h"
#include "model/chat/xml_value.h"

namespace diemux::chat {
namespace {

using Kind = Tag::Kind;

class XmlReader : public CallReader {
 public:
  explicit XmlReader(const ReplyFormat& format) : format_(format) {}

  std::optional<Verdict> read(std::string_view text, bool has_ended) override {
    Next next = Next::kGoOn;
    while (next == Next::kGoOn)
      next = value_ ? read_value(text, has_ended) : read_tag(text, has_ended);
    if (next == Next::kWait) return std::nullopt;
    if (next == Next::kGiveUp) {
      const bool is_mention =
          parameters_.empty() && (!has_open_ || (name_.empty() && is_before_words_));
      return Verdict{end_, std::nullopt, !is_mention};
    }
    const bool lacks_tag = !has_open_ || !has_function_close_ || !has_call_close_;
    return Verdict{end_, conclude(), is_repaired_ || lacks_tag, quotes_tags_};
  }

 private:
  enum class Next { kGoOn, kWait, kConclude, kGiveUp };

  Next read_tag(std::string_view text, bool has_ended) {
    const Tag tag = next_tag(text, std::max(end_, blank_until_), has_ended);
    blank_until_ = tag.begin;
    if (tag.is(Kind::kUnsure)) return Next::kWait;
    is_before_words_ = tag.is(Kind::kText);
    const bool has_end = last_ == Kind::kClosesFunction || last_ == Kind::kClosesCall;
    if (tag.is(Kind::kText) || tag.is(Kind::kEnd) ||
        (has_end && (tag.is(Kind::kOpensCall) || tag.is(Kind::kOpensFunction)))) {
      return has_end ? Next::kConclude : Next::kGiveUp;
    }
    if (!take(tag, text.substr(end_, tag.begin - end_))) return Next::kGiveUp;
    const bool is_whole = last_ == Kind::kClosesFunction && tag.is(Kind::kClosesCall);
    is_repaired_ = is_repaired_ || (has_end && !is_whole);
    last_ = tag.kind;
    end_ = tag.end;
    if (is_whole && !is_doubtful_) return Next::kConclude;
    // Without its opening tag, only the name tells a call from prose.
    return has_open_ || find_tool(format_, name_) != nullptr ? Next::kGoOn : Next::kGiveUp;
  }

  // False for a tag that leaves the call's meaning open.
  bool take(const Tag& tag, std::string_view gap) {
    if (tag.is(Kind::kOpensCall)) {
      is_repaired_ = is_repaired_ || end_ > 0;
      const bool is_in_time = name_.empty() || (!has_open_ && parameters_.empty());
      has_open_ = true;
      return is_in_time;
    }
    if (tag.is(Kind::kOpensFunction)) {
      is_repaired_ = is_repaired_ || !name_.empty();
      if (name_.empty()) name_ = tag.name;
      return name_ == tag.name && parameters_.empty();
    }
    if (tag.is(Kind::kOpensParameter)) {
      parameters_.push_back({.key = std::string(tag.name), .must_be_listed = was_unclosed_});
      value_.emplace(tag.end, format_.enforcement.has_value());
    }
    if (tag.is(Kind::kClosesParameter)) {
      // After a blank line, it may close an empty value whose opening tag is missing.
      is_repaired_ = true;
      return last_ == Kind::kClosesParameter && !has_unclosed_ && std::ranges::count(gap, '\n') < 2;
    }
    has_function_close_ = has_function_close_ || tag.is(Kind::kClosesFunction);
    has_call_close_ = has_call_close_ || tag.is(Kind::kClosesCall);
    return !name_.empty();
  }

  Next read_value(std::string_view text, bool has_ended) {
    const std::optional<ValueEnd> end = value_->scan(text, has_ended);
    if (!end) return Next::kWait;
    std::string_view value = text.substr(value_->begin(), end->value_end - value_->begin());
    quotes_tags_ = quotes_tags_ || value_->quotes_tags();
    value_.reset();
    end_ = end->next;
    if (end->kind == ValueEnd::Kind::kLost) return Next::kGiveUp;
    const bool is_unclosed = end->kind == ValueEnd::Kind::kUnclosed;
    is_repaired_ = is_repaired_ || is_unclosed;
    // Two tags with nothing between them: one is doubled, or has come from elsewhere.
    if ((is_unclosed || was_unclosed_) && trim_left(value).empty()) {
      const Tag next = tag_at(text, end_, has_ended);
      const bool is_doubled = is_unclosed && next.name == parameters_.back().key;
      parameters_.pop_back();
      return is_doubled ? Next::kGoOn : Next::kGiveUp;
    }
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    parameters_.back().text = value;
    was_unclosed_ = is_unclosed;
    has_unclosed_ = has_unclosed_ || is_unclosed;
    is_doubtful_ = is_doubtful_ || end->kind != ValueEnd::Kind::kClosed;
    last_ = Kind::kClosesParameter;
    return Next::kGoOn;
  }

  std::optional<ToolCall> conclude() const {
    if (!has_open_ && (!has_function_close_ || (!has_call_close_ && is_before_words_))) {
      return std::nullopt;
    }
    // The words may be the rest of a value that quotes the end of a call.
    if (is_doubtful_ && is_before_words_) return std::nullopt;
    std::optional<std::string> arguments = xml_arguments(format_, name_, parameters_);
    if (!arguments) return std::nullopt;
    return ToolCall{name_, std::move(*arguments)};
  }

  const ReplyFormat& format_;
  std::string name_;
  std::vector<XmlParameter> parameters_;
  std::optional<ValueScanner> value_;  // Of the last parameter, until its end is found.
  std::size_t end_ = 0;                // Of what has been taken.
  std::size_t blank_until_ = 0;
  Kind last_ = Kind::kText;

  bool has_open_ = false;
  bool has_function_close_ = false;
  bool has_call_close_ = false;
  bool was_unclosed_ = false;  // The last value was.
  bool has_unclosed_ = false;  // Any was.
  bool is_doubtful_ = false;   // A value may go on past what was taken for its end.
  bool is_repaired_ = false;
  bool quotes_tags_ = false;
  bool is_before_words_ = false;
};

}  // namespace

std::unique_ptr<CallReader> make_xml_reader(const ReplyFormat& format) {
  return std::make_unique<XmlReader>(format);
}

}  // namespace diemux::chat
