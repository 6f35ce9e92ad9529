#include "model/chat/reply_parser.h"

#include <utility>

#include "model/chat/call_reader.h"
#include "model/chat/markers.h"
#include "model/chat/scanning.h"
#include "model/chat/stop_filter.h"
#include "model/chat/tags.h"
#include "model/text/utf8.h"

namespace diemux::chat {
namespace {

constexpr std::size_t kNone = std::string::npos;

// Holds white space back until text follows it.
class Spacing {
 public:
  std::string pass(std::string_view text) {
    const std::string_view solid = trim_right(text);
    if (solid.empty()) {
      held_ += text;
      return {};
    }
    std::string passed = std::exchange(held_, text.substr(solid.size())).append(solid);
    if (!std::exchange(has_text_, true) && drops_leading_) passed = std::string(trim_left(passed));
    return passed;
  }

  void drop_leading() { drops_leading_ = true; }
  std::string release() { return !has_text_ && drops_leading_ ? "" : std::exchange(held_, {}); }

 private:
  std::string held_;
  bool has_text_ = false;
  bool drops_leading_ = false;
};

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
      : format_(std::move(format)), stops_(std::move(stop_strings)) {
    if (format_.tools.empty()) format_.call_syntax = CallSyntax::kNone;
    reasoning_spacing_.drop_leading();
  }

  Reply feed(std::string_view bytes) { return advance(utf8_.feed(bytes)); }

  Reply feed_control(std::string_view spelling) {
    const bool is_in_content = state_ == &Impl::start ? format_.reasoning != Reasoning::kOpen
                                                      : !in_reasoning_ && state_ != &Impl::call;
    if (!is_in_content || !stops_.looks_for(spelling)) return {};
    // What is held back comes before the token, and may be part of the stop string.
    emit(pending_.size());
    reply_.content += stops_.feed(content_spacing_.release());
    reply_.content += stops_.feed(spelling, /*is_shown=*/false);
    return std::exchange(reply_, {});
  }

  Reply finish() {
    ended_ = true;
    Reply reply = advance(utf8_.finish());
    if (!made_call_) reply.content += stops_.feed(content_spacing_.release());
    reply.content += stops_.finish();
    return reply;
  }

  bool stopped() const { return stops_.stopped(); }

 private:
  using State = bool (Impl::*)();

  Reply advance(std::string_view text) {
    if (!text.empty() && std::exchange(format_.drop_leading_space, false) && text[0] == ' ') {
      text.remove_prefix(1);
    }
    pending_ += text;
    while (!stopped() && (this->*state_)()) {
    }
    return std::exchange(reply_, {});
  }

  bool enter(State state) {
    state_ = state;
    searched_ = 0;
    return true;
  }

  bool start() {
    const std::string_view text = trim_left(pending_);
    if (format_.reasoning == Reasoning::kNone) return enter(&Impl::answer_start);
    if (text.starts_with(kThinkOpen)) {
      pending_.erase(0, pending_.size() - text.size() + kThinkOpen.size());
    } else if (kThinkOpen.starts_with(text) && !ended_) {
      return false;
    } else if (format_.reasoning == Reasoning::kOptional) {
      return enter(&Impl::answer_start);
    }
    in_reasoning_ = true;
    return enter(&Impl::reasoning);
  }

  bool reasoning() {
    const std::size_t close = pending_.find(kThinkClose);
    if (close != kNone) return end_reasoning(close);
    const std::size_t call = has_tagged_calls() ? pending_.find(kCallOpen) : kNone;
    if (call != kNone) {
      emit(call);
      return enter(&Impl::reasoning_or_calls);
    }
    emit(pending_.size() - std::max(unsure_size(kThinkClose), unsure_size(kCallOpen)));
    return false;
  }

  // A call inside reasoning is only a draft if the reasoning is closed later.
  bool reasoning_or_calls() {
    const std::size_t close = search(kThinkClose);
    if (close != kNone) return end_reasoning(close);
    return ended_ && enter(&Impl::text);
  }

  bool end_reasoning(std::size_t close) {
    emit(close);
    pending_.erase(0, kThinkClose.size());
    in_reasoning_ = false;
    content_spacing_.drop_leading();
    return enter(&Impl::answer_start);
  }

  bool answer_start() {
    if (format_.call_syntax == CallSyntax::kLlama3) return begin_call();
    if (format_.enforcement && !format_.enforcement->allows_prose) {
      // An answer in JSON may quote a call in a string.
      const Tag first = next_tag(pending_, 0, ended_);
      if (first.is(Tag::Kind::kUnsure)) return false;
      if (!first.is(Tag::Kind::kOpensCall)) format_.call_syntax = CallSyntax::kNone;
    }
    is_at_line_start_ = true;
    return enter(&Impl::text);
  }

  bool text() {
    for (std::size_t at = 0; has_tagged_calls() && at < pending_.size(); ++at) {
      const Tag tag = tag_at(pending_, at, ended_);
      if (!tag.is(Tag::Kind::kUnsure) && !begins_call(tag)) continue;
      emit(at);
      return !tag.is(Tag::Kind::kUnsure) && begin_call();
    }
    emit(pending_.size());
    return false;
  }

  // A grammar follows no call in JSON that lacks its opening tag.
  bool begins_call(const Tag& tag) const {
    if (tag.is(Tag::Kind::kOpensCall)) return true;
    if (format_.call_syntax == CallSyntax::kQwenXml) {
      return tag.is(Tag::Kind::kOpensFunction) && (!has_broken_call_ || format_.enforcement);
    }
    return pending_[tag.begin] == '{' && !format_.enforcement && !has_broken_call_ &&
           (tag.begin > 0 ? pending_[tag.begin - 1] == '\n' : is_at_line_start_);
  }

  bool begin_call() {
    reader_ =
        (format_.call_syntax == CallSyntax::kQwenXml ? make_xml_reader : make_json_reader)(format_);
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
      // The rest of a broken call could look like one that lacks its opening tag.
      has_broken_call_ = has_broken_call_ || pending_.starts_with('<');
      emit(std::max<std::size_t>(verdict->size, has_tagged_calls() ? 1 : 0));
      return enter(&Impl::text);
    }
    reply_.calls.push_back(std::move(*verdict->call));
    pending_.erase(0, verdict->size);
    made_call_ = is_at_line_start_ = true;
    has_broken_call_ = false;
    content_spacing_.drop_leading();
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
    const Tag next = next_tag(pending_, 0, ended_);
    if (next.is(Tag::Kind::kUnsure)) return false;
    if (!next.is_close()) return enter(&Impl::text);
    pending_.erase(0, next.end);
    return true;
  }

  bool has_tagged_calls() const {
    return format_.call_syntax == CallSyntax::kQwenXml ||
           format_.call_syntax == CallSyntax::kQwenJson;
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
      reply_.reasoning += reasoning_spacing_.pass(text);
    } else {
      reply_.content += stops_.feed(content_spacing_.pass(text));
      // White space need only wait if it may turn out to precede a call.
      if (format_.call_syntax == CallSyntax::kNone) {
        reply_.content += stops_.feed(content_spacing_.release());
      }
    }
    if (size > 0) is_at_line_start_ = text.ends_with('\n');
    pending_.erase(0, size);
  }

  ReplyFormat format_;
  text::Utf8Assembler utf8_;
  StopFilter stops_;
  Spacing reasoning_spacing_;
  Spacing content_spacing_;
  State state_ = &Impl::start;
  std::string pending_;
  Reply reply_;
  std::size_t searched_ = 0;
  std::unique_ptr<CallReader> reader_;
  std::optional<CallReader::Verdict> verdict_;  // While it waits for the end of the reply.
  bool has_slip_ = false;
  bool has_looked_ahead_ = false;
  bool is_trial_ = false;          // It only looks for slips.
  bool is_at_line_start_ = false;  // `pending_` is.
  bool has_broken_call_ = false;   // Since the last good one.
  bool in_reasoning_ = false;
  bool made_call_ = false;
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

bool ReplyParser::stopped() const {
  return impl_->stopped();
}

}  // namespace diemux::chat
