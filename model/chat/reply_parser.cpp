#include "model/chat/reply_parser.h"

#include <utility>

#include "model/chat/call_drafter.h"
#include "model/chat/call_reader.h"
#include "model/chat/cursor.h"
#include "model/chat/harmony_reader.h"
#include "model/chat/markers.h"
#include "model/chat/reply_writer.h"
#include "model/chat/scanning.h"
#include "model/chat/tags.h"
#include "model/text/utf8.h"

namespace diemux::chat {
namespace {

constexpr std::size_t kNone = std::string::npos;

}  // namespace

void Reply::append(const Reply& next) {
  reasoning += next.reasoning;
  content += next.content;
  calls.insert(calls.end(), next.calls.begin(), next.calls.end());
}

// Each state consumes what it can of `pending_`, and returns whether another state should go on.
class ReplyParser::Impl {
 public:
  Impl(ReplyFormat format, std::vector<std::string> stop_strings)
      : format_(std::move(format)),
        reads_marks_(has_marks(format_.call_syntax) || is_mark(format_.thought.open)),
        writer_(std::move(stop_strings)) {
    if (format_.call_syntax == CallSyntax::kHarmony) harmony_.emplace(format_, writer_);
    if (format_.tools.empty()) format_.call_syntax = CallSyntax::kNone;
  }

  Reply feed(std::string_view bytes) {
    advance(utf8_.feed(bytes));
    return writer_.take();
  }

  Reply feed_control(std::string_view spelling) {
    if (is_in_content() && writer_.looks_for(spelling)) {
      // What is held back comes before the token, and may be part of the stop string.
      emit(pending_.size());
      writer_.add_control(spelling);
    }
    const std::string_view mark = reads_marks_ ? mark_spelled(spelling) : "";
    if (!mark.empty()) advance(utf8_.finish().append(mark));
    return writer_.take();
  }

  Reply finish() {
    ended_ = true;
    advance(utf8_.finish());
    writer_.finish();
    return writer_.take();
  }

  std::optional<ToolCall> draft() {
    const bool is_in_call = harmony_ ? harmony_->is_in_call() : state_ == &Impl::call && !verdict_;
    if (!is_in_call || stopped()) return std::nullopt;
    if (!drafter_) drafter_.emplace(format_);
    return drafter_->draft(pending_);
  }

  bool stopped() const { return writer_.stopped(); }

 private:
  using State = bool (Impl::*)();

  bool is_in_content() const {
    if (harmony_) return harmony_->is_in_content();
    if (state_ == &Impl::start) return format_.reasoning != Reasoning::kOpen;
    return !in_reasoning_ && state_ != &Impl::call;
  }

  void advance(std::string_view text) {
    if (!text.empty() && std::exchange(format_.drop_leading_space, false) && text[0] == ' ') {
      text.remove_prefix(1);
    }
    pending_ += text;
    if (harmony_) return harmony_->advance(pending_, ended_);
    while (!stopped() && (this->*state_)()) {
    }
  }

  bool enter(State state) {
    state_ = state;
    searched_ = 0;
    return true;
  }

  bool start() {
    const std::string_view text = trim_left(pending_);
    const std::string_view open = format_.thought.open;
    if (format_.reasoning == Reasoning::kNone) return enter(&Impl::answer_start);
    if (text.starts_with(open)) return begin_reasoning(pending_.size() - text.size());
    if (open.starts_with(text) && !ended_) return false;
    in_reasoning_ = format_.reasoning == Reasoning::kOpen;
    return enter(in_reasoning_ ? &Impl::reasoning : &Impl::answer_start);
  }

  bool begin_reasoning(std::size_t open) {
    pending_.erase(0, open + format_.thought.open.size());
    in_reasoning_ = true;
    return enter(&Impl::reasoning_label);
  }

  bool reasoning_label() {
    const std::string_view label = format_.thought.label;
    if (pending_.size() < label.size() && label.starts_with(pending_) && !ended_) return false;
    if (pending_.starts_with(label)) pending_.erase(0, label.size());
    return enter(&Impl::reasoning);
  }

  bool reasoning() {
    const std::size_t close = pending_.find(format_.thought.close);
    if (close != kNone) return end_reasoning(close);
    const std::size_t call = has_tagged_calls() ? pending_.find(opener()) : kNone;
    if (call != kNone) {
      emit(call);
      return enter(&Impl::reasoning_or_calls);
    }
    const std::size_t unsure_call = has_tagged_calls() ? unsure_size(opener()) : 0;
    emit(pending_.size() - std::max(unsure_size(format_.thought.close), unsure_call));
    return false;
  }

  // A call inside reasoning is only a draft if the reasoning is closed later.
  bool reasoning_or_calls() {
    const std::size_t close = search(format_.thought.close);
    if (close != kNone) return end_reasoning(close);
    return ended_ && enter(&Impl::text);
  }

  bool end_reasoning(std::size_t close) {
    emit(close);
    pending_.erase(0, format_.thought.close.size());
    in_reasoning_ = false;
    writer_.drop_space_before_content();
    return enter(&Impl::answer_start);
  }

  bool answer_start() {
    if (format_.call_syntax == CallSyntax::kLlama3) return begin_call();
    if (format_.enforcement && !format_.enforcement->allows_prose && has_tagged_calls()) {
      // An answer in JSON may quote a call in a string.
      Cursor cursor(pending_, 0, ended_);
      const bool is_call = cursor.sees(opener());
      if (cursor.is_unsure()) return false;
      if (!is_call) format_.call_syntax = CallSyntax::kNone;
    }
    is_at_line_start_ = true;
    return enter(&Impl::text);
  }

  bool text() {
    for (std::size_t at = 0; at < pending_.size(); ++at) {
      const std::string_view rest = std::string_view(pending_).substr(at);
      const std::string_view mark = rest[0] == kMarkByte ? mark_at(rest) : "";
      if (mark == format_.thought.open || mark == format_.thought.close) {
        emit(at);
        return take_thought_mark(mark);
      }
      const Place place{at > 0 ? pending_[at - 1] == '\n' : is_at_line_start_, has_broken_call_};
      const Start start =
          has_tagged_calls() ? call_start(format_, rest, place, ended_) : Start::kNo;
      if (start == Start::kNo) continue;
      emit(at);
      return start == Start::kYes && begin_call();
    }
    emit(pending_.size());
    return false;
  }

  // Gemma may begin to reason anywhere, and close what it has not opened.
  bool take_thought_mark(std::string_view mark) {
    if (mark == format_.thought.open) return begin_reasoning(0);
    pending_.erase(0, mark.size());
    return true;
  }

  bool begin_call() {
    reader_ = make_reader(format_);
    return enter(&Impl::call);
  }

  bool call() {
    if (!verdict_) verdict_ = reader_->read(pending_, ended_);
    if (!verdict_) return false;
    has_slip_ = has_slip_ || verdict_->has_slip;
    // Where a tag has gone astray anywhere in the reply, it may be the one that a value holds.
    if (verdict_->quotes_tags && !is_trial_ && !format_.enforcement) {
      if (!ended_ && !has_slip_) return false;
      if (has_slip_ || has_later_slip(verdict_->size)) verdict_->call.reset();
    }
    std::optional<CallReader::Verdict> verdict = std::exchange(verdict_, std::nullopt);
    if (!verdict->call) {
      has_broken_call_ = has_broken_call_ || pending_.starts_with('<') || is_mark(pending_);
      emit(std::max(verdict->size, has_tagged_calls() ? first_character_size() : 0));
      return enter(&Impl::text);
    }
    writer_.add_call(std::move(*verdict->call));
    pending_.erase(0, verdict->size);
    is_at_line_start_ = true;
    has_broken_call_ = false;
    return enter(&Impl::after_call);
  }

  bool has_later_slip(std::size_t from) {
    if (std::exchange(has_looked_ahead_, true)) return false;
    Impl trial({.call_syntax = format_.call_syntax, .tools = format_.tools}, {});
    trial.is_trial_ = trial.ended_ = true;
    trial.advance(std::string_view(pending_).substr(from));
    return has_slip_ = trial.has_slip_;
  }

  // A closing tag too many is no text.
  bool after_call() {
    if (Cursor cursor(pending_, 0, ended_); cursor.take(kGemmaCallClose)) {
      pending_.erase(0, cursor.at());
      return true;
    }
    const Tag next = next_tag(pending_, 0, ended_);
    if (next.is(Tag::Kind::kUnsure)) return false;
    if (!next.is_close()) return enter(&Impl::text);
    pending_.erase(0, next.end);
    return true;
  }

  std::string_view opener() const { return call_opener(format_.call_syntax); }
  bool has_tagged_calls() const { return !opener().empty(); }

  std::size_t first_character_size() const {
    std::size_t size = 1;
    while (size < pending_.size() && (pending_[size] & 0xC0) == 0x80) ++size;
    return size;
  }

  std::size_t unsure_size(std::string_view marker) const {
    return ended_ ? 0 : unfinished_size(pending_, marker);
  }

  // The marker's next place in `pending_`, without reading the same text again on every feed.
  std::size_t search(std::string_view marker) {
    const std::size_t found = pending_.find(marker, searched_);
    searched_ = found != kNone ? found + 1 : pending_.size() - unfinished_size(pending_, marker);
    return found;
  }

  void emit(std::size_t size) {
    const std::string_view text = std::string_view(pending_).substr(0, size);
    if (in_reasoning_) {
      writer_.add_reasoning(text);
    } else {
      writer_.add_content(text, format_.call_syntax != CallSyntax::kNone);
    }
    if (size > 0) is_at_line_start_ = text.ends_with('\n');
    pending_.erase(0, size);
  }

  ReplyFormat format_;
  bool reads_marks_;
  text::Utf8Assembler utf8_;
  ReplyWriter writer_;
  std::optional<HarmonyReader> harmony_;  // It takes the place of the states.
  std::optional<CallDrafter> drafter_;
  State state_ = &Impl::start;
  std::string pending_;
  std::size_t searched_ = 0;
  std::unique_ptr<CallReader> reader_;
  std::optional<CallReader::Verdict> verdict_;  // While it waits for the end of the reply.
  bool has_slip_ = false;
  bool has_looked_ahead_ = false;
  bool is_trial_ = false;          // It only looks for slips.
  bool is_at_line_start_ = false;  // `pending_` is.
  bool has_broken_call_ = false;   // Since the last good one.
  bool in_reasoning_ = false;
  bool ended_ = false;
};

ReplyParser::ReplyParser(ReplyFormat format, std::vector<std::string> stop_strings)
    : impl_(std::make_unique<Impl>(std::move(format), std::move(stop_strings))) {}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

Reply ReplyParser::feed(std::string_view bytes) {
  return impl_->feed(bytes);
}

Reply ReplyParser::feed_control(std::string_view spelling) {
  return impl_->feed_control(spelling);
}

Reply ReplyParser::finish() {
  return impl_->finish();
}

std::optional<ToolCall> ReplyParser::draft() {
  return impl_->draft();
}

bool ReplyParser::stopped() const {
  return impl_->stopped();
}

}  // namespace diemux::chat
