#include "daemon/api/openai/printer.h"

#include <ctime>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>

#include "daemon/api/openai/logprobs.h"

namespace diemux::api::openai {
namespace {

// A call is held back until it is whole, but the logprobs of a long one are not.
constexpr std::size_t kMaxLogprobsInChunk = 64;

std::string random_id(std::string prefix) {
  constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyz";
  thread_local std::mt19937_64 random(std::uint64_t{std::random_device()()} << 32 |
                                      std::random_device()());
  for (int i = 0; i < 24; ++i) prefix += kDigits[random() % kDigits.size()];
  return prefix;
}

const char* error_type(unsigned status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

Json error_object(const Error& error) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"error",
           {{"message", error.what()},
            {"type", error_type(error.status)},
            {"param", or_null(error.param)},
            {"code", or_null(error.code)}}}};
}

Json usage_object(const reply::Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.generated_tokens},
          {"total_tokens", usage.prompt_tokens + usage.generated_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
}

// An extension of llama.cpp's, from which front ends show speeds.
Json timings_object(const reply::Usage& usage) {
  const auto rate = [](double tokens, double seconds) {
    return seconds > 0 ? tokens / seconds : 0;
  };
  const std::uint32_t computed = usage.prompt_tokens - usage.cached_tokens;
  Json timings = {{"cache_n", usage.cached_tokens},
                  {"prompt_n", computed},
                  {"prompt_ms", 1000 * usage.prompt_s},
                  {"prompt_per_second", rate(computed, usage.prompt_s)},
                  {"predicted_n", usage.generated_tokens},
                  {"predicted_ms", 1000 * usage.reply_s},
                  // The first token comes out of the prompt's work.
                  {"predicted_per_second", rate(usage.generated_tokens - 1.0, usage.reply_s)}};
  if (usage.drafted_tokens > 0) {
    timings["draft_n"] = usage.drafted_tokens;
    timings["draft_n_accepted"] = usage.accepted_drafts;
  }
  return timings;
}

// Gathers events into a choice. A stream sends it at once, and a whole reply at the end, so that a
// failure can still set the status.
class ChoicePrinter : public Printer {
 public:
  explicit ChoicePrinter(const Delivery& delivery)
      : delivery_(delivery),
        id_(random_id(is_chat() ? "chatcmpl-" : "cmpl-")),
        printed_logprobs_(delivery.route) {}

  void print(std::span<const reply::Event> events, http::Responder& client) override {
    client_ = &client;
    for (const reply::Event& event : events) {
      std::visit([this](const auto& known) { take(known); }, event);
    }
    const bool has_news = !content_.empty() || !reasoning_.empty() || !calls_.empty() ||
                          logprobs_.size() >= kMaxLogprobsInChunk;
    if (is_streaming_ && has_news) send_chunk(take_choice(nullptr));
  }

 private:
  struct Call {
    std::optional<std::string> name;  // None if an earlier chunk has begun the call.
    std::string arguments;
    std::uint32_t index;
  };

  bool is_chat() const { return delivery_.route == Route::kChat; }

  void take(const reply::Progress& progress) {
    model_ = progress.model;
    if (!delivery_.stream || std::exchange(is_streaming_, true)) return;
    client_->begin({.content_type = "text/event-stream",
                    .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}},
                   ": keep-alive\n\n");
    if (!is_chat()) return;
    Json first = take_choice(nullptr);
    first["delta"] = {{"role", "assistant"}, {"content", ""}};
    send_chunk(std::move(first));
  }

  void take(const reply::Reasoning& reasoning) { reasoning_ += reasoning.text; }
  void take(const reply::Text& text) { content_ += text.text; }
  void take(const reply::CallName& call) { calls_.push_back({call.name, "", call_count_++}); }
  void take(const reply::CallArguments& arguments) {
    if (calls_.empty()) calls_.push_back({.index = call_count_ - 1});
    calls_.back().arguments += arguments.piece;
  }
  void take(const reply::Logprobs& token) {
    delivery_.stream ? logprobs_.push_back(token) : printed_logprobs_.add(token);
  }
  void take(const reply::Usage& usage) { usage_ = usage; }

  void take(reply::End end) {
    const char* stop = call_count_ > 0 ? "tool_calls" : "stop";
    Json last = take_choice(end == reply::End::kLength ? "length" : stop);
    Json summary = envelope();
    summary["usage"] = usage_object(usage_);
    summary["timings"] = timings_object(usage_);
    if (!is_streaming_) {
      summary["choices"].push_back(std::move(last));
      return client_->respond(whole_response(summary));
    }
    Json chunk = chunk_of(std::move(last));
    if (!delivery_.stream_usage) chunk["timings"] = summary["timings"];
    send(json::to_text(chunk));
    if (delivery_.stream_usage) send(json::to_text(summary));
    send("[DONE]");
    client_->end();
  }

  void take(const reply::Failure& failure) {
    if (!is_streaming_) return client_->respond(refusal(failure.error));
    // No [DONE] follows, so that even a client which skips this event sees no normal end.
    send(json::to_text(error_object(failure.error)));
    client_->end();
  }

  http::Response whole_response(const Json& summary) {
    constexpr std::string_view kKey = R"("logprobs":)";
    constexpr std::string_view kNull = "null";
    http::Response response = json_response(summary);
    if (!delivery_.logprobs) return response;
    // No string can hold the key, since its quotes would be escaped.
    const std::size_t at = response.body.rfind(kKey) + kKey.size();
    std::vector<std::string> pieces = printed_logprobs_.take();
    pieces.push_back(response.body.substr(at + kNull.size()));
    response.body.resize(at);
    response.more_body = std::make_shared<const std::vector<std::string>>(std::move(pieces));
    return response;
  }

  Json envelope() const {
    const char* chat_object = delivery_.stream ? "chat.completion.chunk" : "chat.completion";
    Json envelope = {{"id", id_},
                     {"object", is_chat() ? chat_object : "text_completion"},
                     {"created", created_},
                     {"model", model_},
                     {"choices", Json::array()}};
    if (delivery_.stream_usage) envelope["usage"] = nullptr;
    return envelope;
  }

  Json take_choice(const Json& finish_reason) {
    Json choice = {{"index", 0}};
    if (is_chat()) {
      choice[delivery_.stream ? "delta" : "message"] = take_message();
    } else {
      choice["text"] = std::exchange(content_, {});
    }
    choice["logprobs"] = take_logprobs();
    choice["finish_reason"] = finish_reason;
    return choice;
  }

  Json take_message() {
    Json message = Json::object();
    if (!delivery_.stream) {
      message = {{"role", "assistant"}, {"content", calls_.empty() ? Json("") : Json()}};
    }
    if (!content_.empty()) message["content"] = std::exchange(content_, {});
    if (!reasoning_.empty()) message["reasoning_content"] = std::exchange(reasoning_, {});
    for (const Call& call : std::exchange(calls_, {})) {
      Json entry = Json::object();
      if (call.name) {
        entry = {{"id", random_id("call_")}, {"type", "function"}};
        entry["function"]["name"] = *call.name;
      }
      entry["function"]["arguments"] = call.arguments;
      if (delivery_.stream) entry["index"] = call.index;
      message["tool_calls"].push_back(std::move(entry));
    }
    return message;
  }

  Json take_logprobs() {
    if (!delivery_.logprobs || !delivery_.stream || (is_chat() && logprobs_.empty()))
      return nullptr;
    return logprobs_object(delivery_.route, std::exchange(logprobs_, {}));
  }

  Json chunk_of(Json choice) const {
    Json chunk = envelope();
    chunk["choices"].push_back(std::move(choice));
    return chunk;
  }

  void send_chunk(Json choice) { send(json::to_text(chunk_of(std::move(choice)))); }

  void send(const std::string& data) { client_->write("data: " + data + "\n\n"); }

  Delivery delivery_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
  std::string model_;
  http::Responder* client_ = nullptr;  // During print().
  bool is_streaming_ = false;
  std::uint32_t call_count_ = 0;
  reply::Usage usage_;

  // Not sent yet.
  std::string reasoning_;
  std::string content_;
  std::vector<Call> calls_;
  std::vector<reply::Logprobs> logprobs_;  // Of a stream.
  PrintedLogprobs printed_logprobs_;       // Of a whole reply.
};

}  // namespace

std::unique_ptr<Printer> make_printer(const Delivery& delivery) {
  return std::make_unique<ChoicePrinter>(delivery);
}

http::Response refusal(const Error& error) {
  http::Response response = json_response(error_object(error), error.status);
  if (error.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (error.status == 429 || error.status == 503) response.headers["Retry-After"] = "5";
  return response;
}

}  // namespace diemux::api::openai
