#include "daemon/api/answer.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>

#include "model/text/utf8.h"

namespace diemux::api {
namespace {

// OpenAI's figure for a token that is all but impossible. JSON has no infinity.
constexpr float kLowestLogprob = -9999;

std::string random_id(std::string prefix) {
  constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyz";
  static std::mt19937_64 random(std::uint64_t{std::random_device()()} << 32 |
                                std::random_device()());
  for (int i = 0; i < 24; ++i) prefix += kDigits[random() % kDigits.size()];
  return prefix;
}

Json usage_of(const TokenCounts& counts) {
  return {{"prompt_tokens", counts.prompt},
          {"completion_tokens", counts.generated},
          {"total_tokens", counts.prompt + counts.generated},
          {"prompt_tokens_details", {{"cached_tokens", counts.cached}}}};
}

}  // namespace

Answer::Answer(const Delivery& delivery, std::string model, const text::Tokenizer& tokenizer,
               std::shared_ptr<http::Responder> responder)
    : delivery_(delivery),
      model_(std::move(model)),
      tokenizer_(tokenizer),
      responder_(std::move(responder)),
      id_(random_id(delivery.route == Route::kChat ? "chatcmpl-" : "cmpl-")) {}

void Answer::open() {
  if (!delivery_.stream || std::exchange(is_streaming_, true)) return;
  responder_->begin({.content_type = "text/event-stream",
                     .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}});
  if (delivery_.route != Route::kChat) return;
  Json first = choice({}, nullptr);
  first["delta"] = {{"role", "assistant"}, {"content", ""}};
  send_choice(std::move(first));
}

void Answer::add_logprobs(const kernels::Prediction& prediction) {
  if (delivery_.logprobs) unsent_logprobs_.push_back(prediction);
}

void Answer::add(const chat::Reply& part) {
  if (!is_streaming_) return unsent_.append(part);
  if (!part.empty()) send_choice(choice(part, nullptr));
}

void Answer::keep_alive() {
  if (is_streaming_ && std::exchange(has_been_silent_, true)) responder_->write(": keep-alive\n\n");
}

void Answer::finish(bool is_cut_short, const TokenCounts& counts) {
  const bool has_calls = calls_sent_ > 0 || !unsent_.calls.empty();
  Json last = choice(unsent_, is_cut_short ? "length" : has_calls ? "tool_calls" : "stop");
  Json summary = envelope();
  summary["usage"] = usage_of(counts);
  if (!is_streaming_) {
    summary["choices"].push_back(std::move(last));
    return responder_->respond({.body = to_text(summary) + "\n"});
  }
  send_choice(std::move(last));
  if (delivery_.stream_usage) send_event(to_text(summary));
  send_event("[DONE]");
  responder_->end();
}

void Answer::fail(const Error& error) {
  if (!is_streaming_) return responder_->respond(error.response());
  // No [DONE] follows, so that even a client which skips this event sees no normal end.
  send_event(error.body());
  responder_->end();
}

Json Answer::envelope() const {
  const char* chat_object = delivery_.stream ? "chat.completion.chunk" : "chat.completion";
  Json envelope = {{"id", id_},
                   {"object", delivery_.route == Route::kChat ? chat_object : "text_completion"},
                   {"created", created_},
                   {"model", model_},
                   {"choices", Json::array()}};
  if (delivery_.stream_usage) envelope["usage"] = nullptr;
  return envelope;
}

Json Answer::choice(const chat::Reply& part, const Json& finish_reason) {
  Json choice = {{"index", 0}};
  if (delivery_.route == Route::kChat) {
    choice[delivery_.stream ? "delta" : "message"] = message(part);
    choice["logprobs"] = take_chat_logprobs();
  } else {
    choice["text"] = part.content;
    choice["logprobs"] = take_text_logprobs();
  }
  choice["finish_reason"] = finish_reason;
  return choice;
}

Json Answer::message(const chat::Reply& part) {
  Json message = Json::object();
  if (!delivery_.stream) {
    message = {{"role", "assistant"}, {"content", part.calls.empty() ? Json("") : Json()}};
  }
  if (!part.content.empty()) message["content"] = part.content;
  if (!part.reasoning.empty()) message["reasoning_content"] = part.reasoning;
  for (const chat::ToolCall& call : part.calls) {
    Json entry = {{"id", random_id("call_")},
                  {"type", "function"},
                  {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
    if (delivery_.stream) entry["index"] = calls_sent_++;
    message["tool_calls"].push_back(std::move(entry));
  }
  return message;
}

Json Answer::take_chat_logprobs() {
  if (!delivery_.logprobs || (delivery_.stream && unsent_logprobs_.empty())) return nullptr;
  const auto describe = [this](const kernels::TokenLogprob& entry) -> Json {
    const std::string_view bytes = tokenizer_.spelling(entry.token);
    return {{"token", std::string(bytes)},
            {"logprob", std::max(entry.logprob, kLowestLogprob)},
            {"bytes", std::vector<std::uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (const kernels::Prediction& prediction : std::exchange(unsent_logprobs_, {})) {
    content.push_back(describe(prediction.chosen));
    Json& top = content.back()["top_logprobs"] = Json::array();
    for (std::uint32_t i = 0; i < delivery_.top_logprobs; ++i) {
      top.push_back(describe(prediction.top[i]));
    }
  }
  return {{"content", std::move(content)}};
}

Json Answer::take_text_logprobs() {
  if (!delivery_.logprobs) return nullptr;
  Json logprobs;
  for (const char* list : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
    logprobs[list] = Json::array();
  }
  for (const kernels::Prediction& prediction : std::exchange(unsent_logprobs_, {})) {
    Json top = Json::object();
    for (std::uint32_t i = 0; i < delivery_.top_logprobs; ++i) {
      top.emplace(text::valid_utf8(tokenizer_.spelling(prediction.top[i].token)),
                  std::max(prediction.top[i].logprob, kLowestLogprob));
    }
    logprobs["tokens"].push_back(std::string(tokenizer_.spelling(prediction.chosen.token)));
    logprobs["token_logprobs"].push_back(std::max(prediction.chosen.logprob, kLowestLogprob));
    logprobs["top_logprobs"].push_back(std::move(top));
    logprobs["text_offset"].push_back(text_offset_);
    const std::string_view bytes = tokenizer_.bytes(prediction.chosen.token);
    text_offset_ +=
        std::count_if(bytes.begin(), bytes.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
  }
  return logprobs;
}

void Answer::send_choice(Json choice) {
  Json chunk = envelope();
  chunk["choices"].push_back(std::move(choice));
  send_event(to_text(chunk));
}

void Answer::send_event(const std::string& data) {
  responder_->write("data: " + data + "\n\n");
  has_been_silent_ = false;
}

}  // namespace diemux::api
