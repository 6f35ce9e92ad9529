#include "model/chat/reply_parser.h"

#include <utility>

#include "model/chat/call_reader.h"
#include "model/chat/markers.h"
#include "model/chat/scanning.h"
#include "model/chat/stop_filter.h"
#include "model/text/utf8.h"

namespace diemux::chat {
namespace {

constexpr std::size_t kNone = std::string::npos;
// A call's arguments may quote its closing tag, so several are tried.
constexpr int kMaxClosingTags = 100;
// Each malformed call is scanned twice. After this many, the rest of the reply is text.
constexpr int kMaxMalformedCalls = 32;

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
    closing_tags_ = 0;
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
    if (format_.call_syntax != CallSyntax::kLlama3 ||
        !may_become_call(pending_, format_.call_syntax)) {
      return enter(&Impl::text);
    }
    if (!ended_) return false;
    take_call(pending_, pending_.size());
    return enter(&Impl::text);
  }

  bool text() {
    if (!has_tagged_calls()) {
      emit(pending_.size());
      return false;
    }
    const std::size_t call = pending_.find(kCallOpen);
    emit(call != kNone ? call : pending_.size() - unsure_size(kCallOpen));
    return call != kNone && enter(&Impl::call);
  }

  // `pending_` starts with the opening tag.
  bool call() {
    const auto body = [this](std::size_t end) {
      return std::string_view(pending_).substr(0, end).substr(kCallOpen.size());
    };
    if (!may_become_call(body(kNone), format_.call_syntax)) return give_up_call();
    for (std::size_t close = search(kCallClose); close != kNone; close = search(kCallClose)) {
      if (take_call(body(close), close + kCallClose.size())) return enter(&Impl::text);
      if (++closing_tags_ == kMaxClosingTags) return give_up_call();
    }
    if (!ended_) return false;
    // Models sometimes stop before the last tag.
    return take_call(body(kNone), pending_.size()) ? enter(&Impl::text) : give_up_call();
  }

  bool take_call(std::string_view body, std::size_t size) {
    std::optional<ToolCall> call = read_call(body, format_);
    if (!call) return false;
    reply_.calls.push_back(std::move(*call));
    pending_.erase(0, size);
    made_call_ = true;
    content_spacing_.drop_leading();
    return true;
  }

  // Only the tag is passed over, since a good call may follow.
  bool give_up_call() {
    ++malformed_calls_;
    emit(kCallOpen.size());
    return enter(&Impl::text);
  }

  bool has_tagged_calls() const {
    return malformed_calls_ < kMaxMalformedCalls && (format_.call_syntax == CallSyntax::kQwenXml ||
                                                     format_.call_syntax == CallSyntax::kQwenJson);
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
  int closing_tags_ = 0;
  int malformed_calls_ = 0;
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

Reply ReplyParser::finish() {
  return impl_->finish();
}

bool ReplyParser::stopped() const {
  return impl_->stopped();
}

}  // namespace diemux::chat
