// GLM's form, in which one kind of tag may be missing or doubled. Values are not escaped, so one
// may quote any tag.

#include <algorithm>
#include <set>

#include "model/chat/call_reader.h"
#include "model/chat/cursor.h"
#include "model/chat/markers.h"
#include "model/chat/xml_arguments.h"

namespace diemux::chat {
namespace {

bool sees_any_tag(Cursor& cursor) {
  return std::ranges::any_of(kGlmTags, [&](std::string_view tag) { return cursor.sees(tag); });
}

// These two move the cursor some way.
bool passes_start_of_call(Cursor& cursor) {
  return cursor.take(kCallOpen) && !cursor.take_name().empty() &&
         (cursor.sees(kKeyOpen) || cursor.sees(kCallClose));
}

bool passes_key(Cursor& cursor) {
  if (!cursor.take(kKeyOpen)) return false;
  cursor.skip_spaces();
  return !cursor.take_until("<\n").empty() && cursor.take(kKeyClose) && cursor.sees(kValueOpen);
}

// Each step reads ahead with a cursor, and changes nothing if that is unsure.
class GlmReader : public CallReader {
 public:
  explicit GlmReader(const ReplyFormat& format) : format_(format) {}

  std::optional<Verdict> read(std::string_view text, bool has_ended) override {
    text_ = text;
    has_ended_ = has_ended;
    Next next = Next::kGoOn;
    while (next == Next::kGoOn) next = (this->*step_)();
    if (next == Next::kWait) return std::nullopt;
    if (next == Next::kMention) return Verdict{at_};
    // With two kinds of slip, a tag may have moved.
    if (next == Next::kGiveUp || slips_.size() > 1) return Verdict{at_, std::nullopt, true};
    std::optional<ToolCall> call;
    if (auto arguments = xml_arguments(format_, name_, parameters_)) call = {name_, *arguments};
    return Verdict{at_, std::move(call), !slips_.empty(), quotes_tags_};
  }

 private:
  enum class Next { kGoOn, kWait, kConclude, kGiveUp, kMention };
  // Of a < in a value. Those from kQuoted on are tags that the value quotes.
  enum class Role {
    kText,
    kEnd,
    kDisorder,
    kQuoted,
    kOpensCall,
    kClosesCall,
    kOpensValue,
    kClosesValue
  };
  using Step = Next (GlmReader::*)();

  Next go_to(Step step, std::size_t at) {
    step_ = step;
    at_ = at;
    return Next::kGoOn;
  }

  Cursor cursor_at(std::size_t at) const { return {text_, at, has_ended_}; }
  // A grammar allows no tag twice, so a second one is part of a value.
  std::size_t take_tags(Cursor& cursor, std::string_view tag) const {
    return format_.enforcement ? (cursor.take(tag) ? 1 : 0) : cursor.take_all(tag);
  }
  void note(std::string_view tag, std::size_t count) {
    if (count != 1) slips_.emplace(tag, count > 1);
  }

  Next head() {
    Cursor cursor = cursor_at(0);
    const std::size_t opens = cursor.take_all(kCallOpen);
    const std::size_t after_opens = cursor.at();
    name_ = cursor.take_name();
    const bool goes_on = cursor.sees(kKeyOpen) || cursor.sees(kCallClose) || cursor.sees(kCallOpen);
    const bool is_mention = opens > 0 && !name_.empty() && !cursor.sees_end();
    if (cursor.is_unsure()) return Next::kWait;
    if (!goes_on || !can_be_called(format_, name_, opens > 0)) {
      at_ = after_opens;
      return is_mention ? Next::kMention : Next::kGiveUp;
    }
    note(kCallOpen, opens);
    has_lines_ = text_[cursor.at()] == '\n';
    return go_to(&GlmReader::key_or_end, cursor.at());
  }

  Next key_or_end() {
    Cursor cursor = cursor_at(at_);
    const bool has_key = cursor.sees(kKeyOpen);
    const bool has_close = cursor.sees(kCallClose);
    const bool has_next_call = passes_start_of_call(cursor);
    if (cursor.is_unsure()) return Next::kWait;
    if (has_key || has_close) return go_to(has_key ? &GlmReader::key : &GlmReader::end, at_);
    // At the reply's end, further arguments may have been cut off.
    note(kCallClose, 0);
    return has_next_call ? Next::kConclude : Next::kGiveUp;
  }

  Next key() {
    Cursor cursor = cursor_at(at_);
    const std::size_t opens = take_tags(cursor, kKeyOpen);
    if (!format_.enforcement) cursor.skip_spaces();
    std::string_view key = cursor.take_until("<\n");
    if (!format_.enforcement) key = trim_right(key);
    const std::size_t closes = take_tags(cursor, kKeyClose);
    const std::size_t value_opens = take_tags(cursor, kValueOpen);
    if (cursor.is_unsure()) return Next::kWait;
    if (key.empty() || closes + value_opens == 0) return Next::kGiveUp;
    note(kKeyOpen, opens);
    note(kKeyClose, closes);
    note(kValueOpen, value_opens);
    parameters_.push_back({.key = std::string(key), .must_be_listed = was_unclosed_});
    const bool has_break = value_opens == 0 && has_lines_ && text_.substr(cursor.at(), 1) == "\n";
    value_begin_ = cursor.at() + (has_break ? 1 : 0);
    return go_to(&GlmReader::value, value_begin_);
  }

  Next value() {
    for (; (at_ = std::min(text_.find('<', at_), text_.size())) < text_.size(); ++at_) {
      Cursor cursor = cursor_at(at_);
      const Role role = format_.enforcement ? (cursor.take(kValueClose) ? Role::kEnd : Role::kText)
                                            : role_in_value(cursor);
      if (cursor.is_unsure()) return Next::kWait;
      if (role == Role::kEnd) return end_value();
      if (role == Role::kDisorder) return Next::kGiveUp;
      quotes_tags_ = quotes_tags_ || role != Role::kText;
      if (role == Role::kOpensCall) ++open_calls_;
      if (role == Role::kClosesCall) --open_calls_;
      if (role == Role::kOpensValue) ++open_values_;
      if (role == Role::kClosesValue) --open_values_;
    }
    return has_ended_ ? Next::kGiveUp : Next::kWait;
  }

  // A whole call in a value, as in a manual, belongs to the value. So does a pair of value tags.
  Role role_in_value(Cursor& cursor) const {
    if (!sees_any_tag(cursor)) return Role::kText;
    if (cursor.sees(kCallOpen))
      return passes_start_of_call(cursor) ? Role::kOpensCall : Role::kQuoted;
    if (open_calls_ > 0) return cursor.sees(kCallClose) ? Role::kClosesCall : Role::kQuoted;
    if (cursor.sees(kValueOpen)) return Role::kOpensValue;
    if (open_values_ > 0 && cursor.take(kValueClose)) {
      return cursor.sees(kKeyOpen) ? Role::kDisorder : Role::kClosesValue;
    }
    if (cursor.take_all(kValueClose) > 0) {
      return sees_any_tag(cursor) || cursor.sees_end() ? Role::kEnd : Role::kQuoted;
    }
    if (!cursor.take(kCallClose)) return passes_key(cursor) ? Role::kEnd : Role::kQuoted;
    if (!cursor.sees(kCallOpen)) return cursor.sees_end() ? Role::kEnd : Role::kQuoted;
    return passes_start_of_call(cursor) ? Role::kEnd : Role::kDisorder;
  }

  Next end_value() {
    Cursor cursor = cursor_at(at_);
    const std::size_t closes = take_tags(cursor, kValueClose);
    std::string_view text = text_.substr(value_begin_, at_ - value_begin_);
    was_unclosed_ = closes == 0;
    if (was_unclosed_ && has_lines_ && text.ends_with('\n')) text.remove_suffix(1);
    parameters_.back().text = text;
    note(kValueClose, closes);
    return go_to(&GlmReader::key_or_end, cursor.at());
  }

  Next end() {
    Cursor cursor = cursor_at(at_);
    const std::size_t closes = take_tags(cursor, kCallClose);
    const std::size_t after = cursor.at();
    bool is_early = false;
    bool is_before_words = false;
    if (!format_.enforcement && !cursor.sees_end() && !cursor.sees(kCallOpen)) {
      is_early = sees_any_tag(cursor);
      is_before_words = find_tool(format_, cursor.take_name()) == nullptr || !sees_any_tag(cursor);
    }
    if (cursor.is_unsure()) return Next::kWait;
    at_ = after;
    note(kCallClose, closes);
    // The words may be the rest of a value that quotes the end of a call.
    quotes_tags_ = quotes_tags_ || is_before_words;
    return is_early ? Next::kGiveUp : Next::kConclude;
  }

  const ReplyFormat& format_;
  std::string_view text_;  // During read().
  bool has_ended_ = false;
  Step step_ = &GlmReader::head;
  std::size_t at_ = 0;

  std::string name_;
  std::vector<XmlParameter> parameters_;
  std::set<std::pair<std::string_view, bool>> slips_;  // A tag, and whether it was doubled.
  bool has_lines_ = false;                             // Between its tags, as GLM-4.5 writes it.
  bool quotes_tags_ = false;
  bool was_unclosed_ = false;  // The last value was.
  std::size_t value_begin_ = 0;
  std::size_t open_calls_ = 0;  // These two are of tags that the value quotes.
  std::size_t open_values_ = 0;
};

}  // namespace

std::unique_ptr<CallReader> make_glm_reader(const ReplyFormat& format) {
  return std::make_unique<GlmReader>(format);
}

}  // namespace diemux::chat
