#include "daemon/api/choice.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace diemux::api {

Choice::Choice(Brief brief, chat::ReplyFormat format, const text::Tokenizer& tokenizer)
    : brief_(std::move(brief)),
      tokenizer_(&tokenizer),
      parser_(std::move(format), brief_.stop_strings),
      usage_{.prompt_tokens = brief_.prompt_tokens} {}

Choice::Events Choice::start(std::uint32_t cached_tokens, double now_s) {
  usage_.cached_tokens = cached_tokens;
  started_s_ = now_s;
  Events events;
  if (!brief_.scored_prompt.empty()) {
    reply::Logprobs first = describe({.chosen = {brief_.scored_prompt[0], NAN}});
    first.likeliest.clear();
    events.emplace_back(std::move(first));
  }
  if (!brief_.echo.empty()) events.emplace_back(reply::Text{std::exchange(brief_.echo, {})});
  return events;
}

Choice::Events Choice::take(const kernels::Prediction& prediction,
                            const engine::DraftCounts& drafts, double now_s) {
  usage_.drafted_tokens = drafts.drafted;
  usage_.accepted_drafts = drafts.accepted;
  if (usage_.generated_tokens == 0) usage_.prompt_s = now_s - started_s_;
  if (scored_ < brief_.scored_prompt.size()) {
    ++scored_;
    return {describe(prediction)};
  }
  if (brief_.max_tokens == 0) {
    end_ = reply::End::kLength;
    return {};
  }
  count_token(now_s);
  const engine::Token token = prediction.chosen.token;
  Events events;
  if (std::ranges::count(brief_.stop_tokens, token) > 0) {
    // Whoever scores a prompt drops as many last entries as there are generated tokens.
    if (!brief_.scored_prompt.empty()) events.emplace_back(describe(prediction));
    end_ = reply::End::kStopToken;
    return events;
  }
  if (brief_.top_logprobs) events.emplace_back(describe(prediction));
  const std::string_view bytes = tokenizer_->bytes(token);
  const std::string_view spelling = tokenizer_->spelling(token);
  if (!brief_.stop_strings.empty()) {
    if (recent_.size() > 4 * kMaxStopBytes) recent_.erase(0, 2 * kMaxStopBytes);
    recent_ += spelling;
  }
  add(bytes.size() < spelling.size() ? parser_.feed_control(spelling) : parser_.feed(bytes),
      events);
  if (has_lost_call_) {
    end_ = reply::End::kStopToken;
    return events;
  }
  if (auto draft = brief_.streams_calls ? parser_.draft() : std::nullopt) {
    if (!open_call_ || continues_open_call(*draft)) send_more_of(std::move(*draft), events);
  }
  has_line_break_ = has_line_break_ || bytes.find('\n') != std::string_view::npos;
  if (has_line_break_ && usage_.reply_s > brief_.patience_s.value_or(INFINITY)) {
    end_ = reply::End::kLength;
  }
  if (parser_.stopped()) end_ = reply::End::kStopString;
  return events;
}

Choice::Events Choice::take(std::vector<float> pooled, double now_s) {
  usage_.prompt_s = now_s - started_s_;
  if (brief_.dimensions == 0) return {reply::Values{std::move(pooled)}};
  pooled.resize(brief_.dimensions);
  double squares = 0;
  for (const double value : pooled) squares += value * value;
  const double scale = squares > 0 ? 1 / std::sqrt(squares) : 0;
  for (float& value : pooled) value = static_cast<float>(value * scale);
  return {reply::Values{std::move(pooled)}};
}

Choice::Events Choice::flush() {
  Events events;
  add(parser_.finish(), events);
  return events;
}

Choice::Events Choice::finish(reply::End engines_end) const {
  if (open_call_ && end_.value_or(engines_end) != reply::End::kLength) {
    throw std::runtime_error("the model broke off a tool call, or damaged it; try again");
  }
  if (!parser_.stopped()) return {usage_, end_.value_or(engines_end)};
  return {reply::StoppedAt{met_stop_string()}, usage_, reply::End::kStopString};
}

void Choice::count_token(double now_s) {
  if (usage_.generated_tokens++ > 0) usage_.reply_s = now_s - started_s_ - usage_.prompt_s;
}

reply::Logprobs Choice::describe(const kernels::Prediction& prediction) {
  const auto candidate = [this](const kernels::TokenLogprob& entry) {
    return reply::Logprobs::Candidate{std::string(tokenizer_->spelling(entry.token)),
                                      entry.logprob};
  };
  reply::Logprobs logprobs{.chosen = candidate(prediction.chosen), .offset = characters_};
  for (std::size_t i = 0; i < brief_.top_logprobs.value_or(0); ++i) {
    logprobs.likeliest.push_back(candidate(prediction.top[i]));
  }
  characters_ += std::ranges::count_if(tokenizer_->bytes(prediction.chosen.token),
                                       [](char byte) { return (byte & 0xC0) != 0x80; });
  return logprobs;
}

void Choice::add(chat::Reply part, Events& events) {
  if (has_lost_call_) return;
  if (open_call_ && !part.empty()) {
    has_lost_call_ = part.calls.empty() || !continues_open_call(part.calls[0]);
    if (has_lost_call_) return;
    send_rest_of(std::move(part.calls[0]), events);
    part.calls.erase(part.calls.begin());
    if (!parser_.stopped()) recent_.clear();
  }
  if (!part.reasoning.empty()) {
    usage_.reasoning_tokens = usage_.generated_tokens;
    events.emplace_back(reply::Reasoning{std::move(part.reasoning)});
  }
  if (!part.content.empty()) events.emplace_back(reply::Text{std::move(part.content)});
  for (chat::ToolCall& call : part.calls) send_rest_of(std::move(call), events);
  // Stop strings do not apply to reasoning or calls.
  const bool is_aside = usage_.reasoning_tokens == usage_.generated_tokens || !part.calls.empty();
  if (is_aside && !parser_.stopped()) recent_.clear();
}

void Choice::send_more_of(chat::ToolCall call, Events& events) {
  if (!open_call_) events.emplace_back(reply::CallName{call.name});
  std::string piece = call.arguments.substr(open_call_ ? open_call_->arguments.size() : 0);
  if (!piece.empty()) events.emplace_back(reply::CallArguments{std::move(piece)});
  open_call_ = std::move(call);
}

void Choice::send_rest_of(chat::ToolCall call, Events& events) {
  send_more_of(std::move(call), events);
  open_call_.reset();
}

bool Choice::continues_open_call(const chat::ToolCall& call) const {
  return call.name == open_call_->name && call.arguments.starts_with(open_call_->arguments);
}

// The one that ends first, and of several the longest.
std::string Choice::met_stop_string() const {
  return std::ranges::min(brief_.stop_strings, {}, [this](const std::string& stop) {
    const std::size_t at = recent_.find(stop);
    return std::pair(at == std::string::npos ? at : at + stop.size(), at);
  });
}

}  // namespace diemux::api
