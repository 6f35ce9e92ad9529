#include "daemon/api/openai/printer.h"

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>

#include "daemon/api/openai/logprobs.h"
#include "daemon/api/openai/tools.h"
#include "daemon/api/printing.h"

namespace diemux::api::openai {
namespace {

// A call is held back until it is whole, but the logprobs of a long one are not.
constexpr std::size_t kMaxLogprobsInChunk = 64;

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
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
          {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
}

Json progress_object(const reply::Progress& progress) {
  constexpr std::array kStages = {"loading", "queued", "reading"};
  const auto or_null = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  return {{"stage", kStages.at(static_cast<std::size_t>(progress.stage))},
          {"share_done", or_null(progress.share_done)},
          {"seconds_left", or_null(progress.seconds_left)}};
}

// Gathers events into choices. A stream sends them at once, and a whole reply at the end, so that a
// failure can still set the status.
class ChoicePrinter : public EventPrinter<ChoicePrinter> {
 public:
  explicit ChoicePrinter(const Delivery& delivery)
      : delivery_(delivery), id_(random_id(is_chat() ? "chatcmpl-" : "cmpl-")) {
    while (choices_.size() < std::size_t{delivery.inputs} * delivery.copies) {
      choices_.push_back({choices_.size(), PrintedLogprobs(delivery.route)});
    }
  }

  void take(const reply::Progress& progress) {
    model_ = progress.model;
    if (!delivery_.stream) return;
    if (!std::exchange(is_streaming_, true)) open_stream();
    if (!delivery_.progress) return;
    Json chunk = envelope();
    chunk["progress"] = progress_object(progress);
    send_data(client(), chunk);
  }

  void take(const reply::Turn& turn) {
    flush();
    current_ = turn.choice;
  }
  void take(const reply::Reasoning& reasoning) { current().reasoning += reasoning.text; }
  void take(const reply::Text& text) { current().content += text.text; }
  void take(const reply::CallName& call) {
    current().calls.push_back({call.name, "", current().call_count++});
  }
  void take(const reply::CallArguments& arguments) {
    std::vector<Call>& calls = current().calls;
    if (calls.empty()) calls.push_back({.index = current().call_count - 1});
    calls.back().arguments += arguments.piece;
  }
  void take(const reply::Logprobs& token) {
    delivery_.stream ? current().logprobs.push_back(token) : current().printed_logprobs.add(token);
  }

  // A prompt counts once, however many choices it has.
  void take(const reply::Usage& usage) {
    if (current_ % delivery_.copies == 0) {
      usage_.prompt_tokens += usage.prompt_tokens;
      usage_.cached_tokens += usage.cached_tokens;
    }
    usage_.generated_tokens += usage.generated_tokens;
    usage_.reasoning_tokens += usage.reasoning_tokens;
    usage_.drafted_tokens += usage.drafted_tokens;
    usage_.accepted_drafts += usage.accepted_drafts;
    usage_.prompt_s = std::max(usage_.prompt_s, usage.prompt_s);
    usage_.reply_s = std::max(usage_.reply_s, usage.reply_s);
  }

  void take(reply::End end) {
    const char* stop = current().call_count > 0 ? "tool_calls" : "stop";
    current().finish_reason = end == reply::End::kLength ? "length" : stop;
    if (++ended_ == choices_.size()) return is_streaming_ ? end_stream() : respond_whole();
    if (is_streaming_) send_data(client(), chunk_of(take_choice(current())));
  }

  void take(const reply::Failure& failure) {
    if (!is_streaming_) return client().respond(refusal(failure.error));
    // No [DONE] follows, so that even a client which skips this event sees no normal end.
    send_data(client(), error_object(failure.error));
    client().end();
  }

 private:
  struct Call {
    std::optional<std::string> name;  // None if an earlier chunk has begun the call.
    std::string arguments;
    std::uint32_t index;
  };

  struct Choice {
    std::size_t index;
    PrintedLogprobs printed_logprobs;  // Of a whole reply.
    std::uint32_t call_count = 0;
    const char* finish_reason = nullptr;
    // Not sent yet.
    std::string reasoning;
    std::string content;
    std::vector<Call> calls;
    std::vector<reply::Logprobs> logprobs;  // Of a stream.
  };

  bool is_chat() const { return delivery_.route == Route::kChat; }
  Choice& current() { return choices_.at(current_); }

  void flush() override {
    Choice& choice = current();
    const bool has_news = !choice.content.empty() || !choice.reasoning.empty() ||
                          !choice.calls.empty() || choice.logprobs.size() >= kMaxLogprobsInChunk;
    if (is_streaming_ && has_news) send_data(client(), chunk_of(take_choice(choice)));
  }

  void open_stream() {
    begin_stream(client());
    if (!is_chat()) return;
    for (Choice& choice : choices_) {
      Json first = take_choice(choice);
      first["delta"] = {{"role", "assistant"}, {"content", ""}};
      send_data(client(), chunk_of(std::move(first)));
    }
  }

  void end_stream() {
    Json chunk = chunk_of(take_choice(current()));
    if (!delivery_.stream_usage) chunk["timings"] = timings_object(usage_);
    send_data(client(), chunk);
    if (delivery_.stream_usage) send_data(client(), summary());
    client().write("data: [DONE]\n\n");
    client().end();
  }

  void respond_whole() {
    Json whole = summary();
    for (Choice& choice : choices_) whole["choices"].push_back(take_choice(choice));
    http::Response response = json_response(whole);
    if (delivery_.logprobs) {
      response.more_body = std::make_shared<const std::vector<std::string>>(
          with_logprobs(std::exchange(response.body, {})));
    }
    client().respond(response);
  }

  std::vector<std::string> with_logprobs(const std::string& body) {
    constexpr std::string_view kKey = R"("logprobs":)";
    constexpr std::string_view kNull = "null";
    std::vector<std::string> pieces;
    std::size_t from = 0;
    for (Choice& choice : choices_) {
      // No string can hold the key, since its quotes would be escaped.
      const std::size_t at = body.find(kKey, from) + kKey.size();
      pieces.push_back(body.substr(from, at - from));
      std::ranges::move(choice.printed_logprobs.take(), std::back_inserter(pieces));
      from = at + kNull.size();
    }
    pieces.push_back(body.substr(from));
    return pieces;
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

  Json summary() const {
    Json summary = envelope();
    summary["usage"] = usage_object(usage_);
    summary["timings"] = timings_object(usage_);
    return summary;
  }

  Json take_choice(Choice& choice) const {
    Json object = {{"index", choice.index}};
    if (is_chat()) {
      object[delivery_.stream ? "delta" : "message"] = take_message(choice);
    } else {
      object["text"] = std::exchange(choice.content, {});
    }
    object["logprobs"] = take_logprobs(choice);
    object["finish_reason"] = choice.finish_reason != nullptr ? Json(choice.finish_reason) : Json();
    return object;
  }

  Json take_message(Choice& choice) const {
    Json message = Json::object();
    if (!delivery_.stream) {
      message = {{"role", "assistant"}, {"content", choice.calls.empty() ? Json("") : Json()}};
    }
    if (!choice.content.empty()) message["content"] = std::exchange(choice.content, {});
    if (!choice.reasoning.empty()) {
      message["reasoning_content"] = std::exchange(choice.reasoning, {});
    }
    for (const Call& call : std::exchange(choice.calls, {})) {
      message["tool_calls"].push_back(call_object(call));
      if (delivery_.stream) message["tool_calls"].back()["index"] = call.index;
    }
    return message;
  }

  Json call_object(const Call& call) const {
    if (!call.name) return {{"function", {{"arguments", call.arguments}}}};
    if (delivery_.custom_tools.contains(*call.name)) {
      return {{"id", random_id("call_")},
              {"type", "custom"},
              {"custom", {{"name", *call.name}, {"input", custom_input(call.arguments)}}}};
    }
    return {{"id", random_id("call_")},
            {"type", "function"},
            {"function", {{"name", *call.name}, {"arguments", call.arguments}}}};
  }

  Json take_logprobs(Choice& choice) const {
    if (!delivery_.logprobs || !delivery_.stream || (is_chat() && choice.logprobs.empty())) {
      return nullptr;
    }
    return logprobs_object(delivery_.route, std::exchange(choice.logprobs, {}));
  }

  Json chunk_of(Json choice) const {
    Json chunk = envelope();
    chunk["choices"].push_back(std::move(choice));
    return chunk;
  }

  Delivery delivery_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
  std::string model_;
  bool is_streaming_ = false;
  std::vector<Choice> choices_;
  std::size_t current_ = 0;
  std::size_t ended_ = 0;
  reply::Usage usage_;  // Of the choices that have ended.
};

}  // namespace

std::unique_ptr<Printer> make_printer(const Delivery& delivery) {
  return std::make_unique<ChoicePrinter>(delivery);
}

http::Response refusal(const Error& error) {
  return error_response(error, error_object(error));
}

}  // namespace diemux::api::openai
