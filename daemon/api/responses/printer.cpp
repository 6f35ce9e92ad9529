#include "daemon/api/responses/printer.h"

#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>

#include "daemon/api/openai/printer.h"
#include "daemon/api/openai/tools.h"
#include "daemon/api/printing.h"

namespace diemux::api::responses {
namespace {

Json usage_object(const reply::Usage& usage) {
  return {
      {"input_tokens", usage.prompt_tokens},
      {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
      {"output_tokens", usage.generated_tokens},
      {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
      {"total_tokens", usage.prompt_tokens + usage.generated_tokens}};
}

// Agents shorten their history for the first of these codes, and try again for the other two.
Json error_object(const Error& error) {
  const char* code = error.status == 429  ? "rate_limit_exceeded"
                     : error.status < 500 ? "invalid_prompt"
                                          : "server_error";
  return {{"code", error.code == "context_length_exceeded" ? error.code : code},
          {"message", error.what()}};
}

// A kind of output item, and the names that its text has.
struct Kind {
  const char* type;
  const char* id_prefix;
  const char* events;  // Followed by "delta" or "done".
  const char* key;
  const char* part;  // The type of the one part that holds the text; null if the item itself does.
};

constexpr Kind kReasoning{"reasoning", "rs_", "response.reasoning_text.", "text", "reasoning_text"};
constexpr Kind kMessage{"message", "msg_", "response.output_text.", "text", "output_text"};
constexpr Kind kCall{"function_call", "fc_", "response.function_call_arguments.", "arguments"};
constexpr Kind kCustomCall{"custom_tool_call", "ctc_", "response.custom_tool_call_input.", "input"};

class ResponsePrinter : public EventPrinter<ResponsePrinter> {
 public:
  explicit ResponsePrinter(Delivery delivery) : delivery_(std::move(delivery)) {}

  void take(const reply::Progress& progress) {
    model_ = progress.model;
    if (!delivery_.stream || std::exchange(is_streaming_, true)) return;
    begin_stream(client());
    for (const char* type : {"response.created", "response.in_progress"}) {
      send(type, {{"response", response("in_progress")}});
    }
  }

  void take(const reply::Reasoning& reasoning) {
    if (kind_ != &kReasoning) open(kReasoning, {{"summary", Json::array()}});
    add(reasoning.text);
  }
  void take(const reply::Text& text) {
    if (kind_ != &kMessage) open(kMessage, {{"role", "assistant"}});
    add(text.text);
  }
  void take(const reply::CallName& call) {
    const auto found = delivery_.tools.find(call.name);
    const ToolForm tool = found != delivery_.tools.end() ? found->second : ToolForm{call.name};
    Json members = {{"call_id", random_id("call_")}, {"name", tool.name}};
    if (!tool.space.empty()) members["namespace"] = tool.space;
    open(tool.is_custom ? kCustomCall : kCall, members);
  }
  void take(const reply::CallArguments& arguments) {
    // Its text can be taken out only once the arguments are whole.
    if (kind_ == &kCustomCall) {
      text_ += arguments.piece;
    } else {
      add(arguments.piece);
    }
  }
  void take(const reply::Usage& usage) { usage_ = usage_object(usage); }

  void take(reply::End end) {
    const std::string status = end == reply::End::kLength ? "incomplete" : "completed";
    const bool has_whole_call = kind_ == &kCustomCall || (kind_ == &kCall && Json::accept(text_));
    close(has_whole_call ? "completed" : status);
    Json whole = response(status);
    if (end == reply::End::kLength) whole["incomplete_details"] = {{"reason", "max_output_tokens"}};
    if (!is_streaming_) return client().respond(json_response(whole));
    send("response." + status, {{"response", whole}});
    client().end();
  }

  void take(const reply::Failure& failure) {
    if (!is_streaming_) return client().respond(openai::refusal(failure.error));
    Json failed = response("failed");
    failed["error"] = error_object(failure.error);
    send("response.failed", {{"response", failed}});
    client().end();
  }

 private:
  void open(const Kind& kind, const Json& members) {
    close("completed");
    kind_ = &kind;
    item_ = {{"id", random_id(kind.id_prefix)}, {"type", kind.type}, {"status", "in_progress"}};
    item_.update(members);
    if (kind.part != nullptr) {
      item_["content"] = Json::array();
    } else {
      item_[kind.key] = "";
    }
    send("response.output_item.added", {{"output_index", output_.size()}, {"item", item_}});
    if (kind.part != nullptr) send("response.content_part.added", about_item("part", part()));
  }

  void add(const std::string& piece) {
    text_ += piece;
    send_text("delta", "delta", piece);
  }

  void close(const std::string& status) {
    if (kind_ == nullptr) return;
    if (kind_ == &kCustomCall) add(openai::custom_input(std::exchange(text_, {})));
    send_text("done", kind_->key, text_);
    if (kind_->part != nullptr) {
      send("response.content_part.done", about_item("part", part()));
      item_["content"].push_back(part());
    } else {
      item_[kind_->key] = text_;
    }
    item_["status"] = status;
    send("response.output_item.done", {{"output_index", output_.size()}, {"item", item_}});
    output_.push_back(std::exchange(item_, {}));
    text_.clear();
    kind_ = nullptr;
  }

  Json part() const {
    Json part = {{"type", kind_->part}, {"text", text_}};
    if (kind_ == &kMessage) part["annotations"] = Json::array();
    return part;
  }

  Json about_item(const char* key, const Json& value) const {
    Json members = {{"item_id", item_["id"]}, {"output_index", output_.size()}, {key, value}};
    if (kind_->part != nullptr) members["content_index"] = 0;
    return members;
  }

  void send_text(const char* moment, const char* key, const std::string& text) {
    if (!is_streaming_) return;
    Json members = about_item(key, text);
    if (kind_ == &kMessage) members["logprobs"] = Json::array();
    send(std::string(kind_->events) + moment, members);
  }

  Json response(const std::string& status) const {
    Json response = {{"id", id_},        {"object", "response"}, {"created_at", created_},
                     {"status", status}, {"error", nullptr},     {"incomplete_details", nullptr},
                     {"model", model_},  {"output", output_},    {"usage", usage_},
                     {"store", false}};
    response.update(*delivery_.settings);
    return response;
  }

  void send(const std::string& type, const Json& members) {
    if (!is_streaming_) return;
    Json event = {{"type", type}, {"sequence_number", sent_++}};
    event.update(members);
    send_typed(client(), event);
  }

  Delivery delivery_;
  bool is_streaming_ = false;
  std::uint64_t sent_ = 0;
  std::string id_ = random_id("resp_");
  std::time_t created_ = std::time(nullptr);
  std::string model_;
  Json output_ = Json::array();
  Json usage_;

  // The item that is open, if any.
  const Kind* kind_ = nullptr;
  Json item_;
  std::string text_;
};

}  // namespace

std::unique_ptr<Printer> make_printer(Delivery delivery) {
  return std::make_unique<ResponsePrinter>(std::move(delivery));
}

}  // namespace diemux::api::responses
