#include "daemon/api/anthropic/printer.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "daemon/api/printing.h"

namespace diemux::api::anthropic {
namespace {

constexpr std::string_view kPing = "event: ping\ndata: {\"type\":\"ping\"}\n\n";

const char* error_type(unsigned status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 429) return "rate_limit_error";
  if (status == 503) return "overloaded_error";
  return status < 500 ? "invalid_request_error" : "api_error";
}

Json error_object(const Error& error) {
  return {{"type", "error"},
          {"error", {{"type", error_type(error.status)}, {"message", error.what()}}}};
}

// The three counts of input add up to the prompt.
Json usage_object(const reply::Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.generated_tokens}};
}

class MessagePrinter : public EventPrinter<MessagePrinter> {
 public:
  explicit MessagePrinter(bool stream) : stream_(stream) {}

  void take(const reply::Progress& progress) {
    model_ = progress.model;
    usage_ = progress.so_far;
    if (!stream_ || std::exchange(is_streaming_, true)) return;
    begin_stream(client(), kPing);
    send({{"type", "message_start"}, {"message", message(nullptr)}});
  }

  void take(const reply::Reasoning& reasoning) {
    if (!is_in("thinking")) open({{"type", "thinking"}, {"thinking", ""}, {"signature", ""}});
    add("thinking_delta", "thinking", reasoning.text);
  }
  void take(const reply::Text& text) {
    if (!is_in("text")) open({{"type", "text"}, {"text", ""}});
    add("text_delta", "text", text.text);
  }
  void take(const reply::CallName& call) {
    has_calls_ = true;
    open({{"type", "tool_use"},
          {"id", random_id("toolu_")},
          {"name", call.name},
          {"input", Json::object()}});
  }
  void take(const reply::CallArguments& arguments) {
    add("input_json_delta", "partial_json", arguments.piece);
  }
  void take(const reply::StoppedAt& stop) { stop_sequence_ = stop.text; }
  void take(const reply::Usage& usage) { usage_ = usage; }

  void take(reply::End end) {
    close();
    const char* reason = end == reply::End::kLength       ? "max_tokens"
                         : has_calls_                     ? "tool_use"
                         : end == reply::End::kStopString ? "stop_sequence"
                                                          : "end_turn";
    if (!is_streaming_) return client().respond(json_response(message(reason)));
    send({{"type", "message_delta"},
          {"delta", {{"stop_reason", reason}, {"stop_sequence", stop_sequence_}}},
          {"usage", usage_object(usage_)}});
    send({{"type", "message_stop"}});
    client().end();
  }

  void take(const reply::Failure& failure) {
    if (!is_streaming_) return client().respond(refusal(failure.error));
    send(error_object(failure.error));
    client().end();
  }

 private:
  bool is_in(const char* type) const { return !blocks_.empty() && blocks_.back()["type"] == type; }

  void open(Json block) {
    close();
    send({{"type", "content_block_start"}, {"index", blocks_.size()}, {"content_block", block}});
    blocks_.push_back(std::move(block));
  }

  void add(const char* type, const char* key, const std::string& piece) {
    if (!is_streaming_) text_ += piece;
    send({{"type", "content_block_delta"},
          {"index", blocks_.size() - 1},
          {"delta", {{"type", type}, {key, piece}}}});
  }

  void close() {
    if (blocks_.empty()) return;
    if (is_streaming_) return send({{"type", "content_block_stop"}, {"index", blocks_.size() - 1}});
    Json& block = blocks_.back();
    if (is_in("tool_use")) {
      block["input"] = json::parse_embedded(text_, json::Fractions::kAsWritten);
    } else {
      block[is_in("text") ? "text" : "thinking"] = text_;
    }
    text_.clear();
  }

  Json message(const Json& stop_reason) const {
    return {{"id", id_},
            {"type", "message"},
            {"role", "assistant"},
            {"model", model_},
            {"content", blocks_},
            {"stop_reason", stop_reason},
            {"stop_sequence", stop_sequence_},
            {"usage", usage_object(usage_)}};
  }

  void send(const Json& event) const {
    if (is_streaming_) send_typed(client(), event);
  }

  bool stream_;
  bool is_streaming_ = false;
  std::string id_ = random_id("msg_");
  std::string model_;
  Json blocks_ = Json::array();
  std::string text_;  // Of a whole reply's last block.
  bool has_calls_ = false;
  Json stop_sequence_;
  reply::Usage usage_;
};

}  // namespace

std::unique_ptr<Printer> make_printer(bool stream) {
  return std::make_unique<MessagePrinter>(stream);
}

http::Response refusal(const Error& error) {
  return error_response(error, error_object(error));
}

}  // namespace diemux::api::anthropic
