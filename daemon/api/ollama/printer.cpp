#include "daemon/api/ollama/printer.h"

#include <chrono>
#include <nlohmann/json.hpp>
#include <utility>

#include "daemon/api/printing.h"

namespace diemux::api::ollama {
namespace {

using Clock = std::chrono::steady_clock;

// Clients parse every line, even an empty one. A space only precedes the next object.
constexpr std::string_view kKeepAlive = " ";

std::int64_t nanoseconds(double seconds) {
  return static_cast<std::int64_t>(1e9 * seconds);
}

// What the model has written since the last line.
struct News {
  std::string thinking;
  std::string content;
  Json calls = Json::array();

  bool empty() const { return thinking.empty() && content.empty() && calls.empty(); }
};

Json line_of(Route route, const std::string& model, const News& news) {
  Json line = {{"model", model}, {"created_at", timestamp(std::time(nullptr))}};
  if (route == Route::kChat) {
    line["message"] = {{"role", "assistant"}, {"content", news.content}};
  } else {
    line["response"] = news.content;
  }
  Json& holder = route == Route::kChat ? line["message"] : line;
  if (!news.thinking.empty()) holder["thinking"] = news.thinking;
  if (!news.calls.empty()) holder["tool_calls"] = news.calls;
  line["done"] = false;
  return line;
}

class LinePrinter : public EventPrinter<LinePrinter> {
 public:
  LinePrinter(Route route, bool stream) : route_(route), stream_(stream) {}

  void take(const reply::Progress& progress) {
    model_ = progress.model;
    if (progress.stage == reply::Progress::Stage::kLoading) {
      was_loading_ = true;
    } else if (std::exchange(was_loading_, false)) {
      load_s_ = elapsed_s();
    }
    if (!stream_ || std::exchange(is_streaming_, true)) return;
    begin_stream(client(), kKeepAlive, "application/x-ndjson");
  }

  void take(const reply::Reasoning& reasoning) { news_.thinking += reasoning.text; }
  void take(const reply::Text& text) { news_.content += text.text; }
  void take(const reply::CallName& call) {
    close_call();
    call_name_ = call.name;
  }
  void take(const reply::CallArguments& arguments) { arguments_ += arguments.piece; }
  void take(const reply::Usage& usage) { usage_ = usage; }

  // Clients look for calls only in the lines before the last.
  void take(reply::End end) {
    close_call();
    flush();
    Json last = line_of(route_, model_, std::exchange(news_, {}));
    last.update({{"done", true},
                 {"done_reason", end == reply::End::kLength ? "length" : "stop"},
                 {"total_duration", nanoseconds(elapsed_s())},
                 {"load_duration", nanoseconds(load_s_)},
                 {"prompt_eval_count", usage_.prompt_tokens},
                 {"prompt_eval_duration", nanoseconds(usage_.prompt_s)},
                 {"eval_count", usage_.generated_tokens},
                 {"eval_duration", nanoseconds(time_of_all_tokens())}});
    if (!is_streaming_) return client().respond(json_response(last));
    send(last);
    client().end();
  }

  void take(const reply::Failure& failure) {
    if (!is_streaming_) return client().respond(refusal(failure.error));
    send({{"error", failure.error.what()}});
    client().end();
  }

 private:
  void flush() override {
    if (is_streaming_ && !news_.empty()) send(line_of(route_, model_, std::exchange(news_, {})));
  }

  // Arguments are an object here, so a call is sent only once it is whole.
  void close_call() {
    if (!call_name_) return;
    news_.calls.push_back({{"id", random_id("call_")},
                           {"function",
                            {{"index", call_count_++},
                             {"name", *std::exchange(call_name_, std::nullopt)},
                             {"arguments", json::parse_embedded(std::exchange(arguments_, {}),
                                                                json::Fractions::kAsWritten)}}}});
  }

  // Clients divide the count by this, and the first token comes out of the prompt's work.
  double time_of_all_tokens() const {
    const double tokens = usage_.generated_tokens;
    return tokens > 1 ? usage_.reply_s * tokens / (tokens - 1) : usage_.prompt_s;
  }

  double elapsed_s() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  void send(const Json& line) const { client().write(json::to_text(line) + "\n"); }

  Route route_;
  bool stream_;
  bool is_streaming_ = false;
  Clock::time_point start_ = Clock::now();
  bool was_loading_ = false;
  double load_s_ = 0;
  std::string model_;
  News news_;
  std::optional<std::string> call_name_;
  std::string arguments_;
  std::uint32_t call_count_ = 0;
  reply::Usage usage_;
};

}  // namespace

std::unique_ptr<Printer> make_printer(Route route, bool stream) {
  return std::make_unique<LinePrinter>(route, stream);
}

http::Response loaded(Route route, const std::string& model) {
  Json line = line_of(route, model, {});
  line.update({{"done", true}, {"done_reason", "load"}});
  return json_response(line);
}

http::Response refusal(const Error& error) {
  return error_response(error, {{"error", error.what()}});
}

}  // namespace diemux::api::ollama
