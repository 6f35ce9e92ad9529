#include <fmt/core.h>
#include <unistd.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "daemon/client/commands.h"
#include "daemon/client/terminal.h"

namespace diemux::client {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kRetryDelay{250};
constexpr std::string_view kFence = R"(""")";
constexpr const char* kHelp =
    "Ctrl-C stops an answer, and Ctrl-D or /exit leaves. /clear starts afresh, and\n"
    "/model NAME changes the model. To type several lines, put \"\"\" on a line before and "
    "after.\n";
constexpr std::string_view kModelCommand = "/model";

// All but the answer goes to stderr.
void aside(std::string_view text) {
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  std::cerr << (is_terminal ? "\x1B[2m" : "") << printable(text) << (is_terminal ? "\x1B[0m" : "");
}

// Shows an answer as it arrives.
class Transcript {
 public:
  void add(const Json& event) {
    if (event.contains("progress")) return show_progress(event["progress"]);
    if (event.at("choices").empty()) {
      usage_ = event.at("usage");
      return;
    }
    const Json& choice = event["choices"][0];
    is_cut_short_ = choice.at("finish_reason") == "length";
    const std::string reasoning = choice.at("delta").value("reasoning_content", "");
    const std::string text = choice.at("delta").value("content", "");
    if (reasoning.empty() && text.empty()) return;
    if (!first_text_) first_text_ = Clock::now();
    erase_progress();
    if (!reasoning.empty()) aside(reasoning);
    has_reasoned_ = has_reasoned_ || !reasoning.empty();
    if (has_reasoned_ && content_.empty() && !text.empty()) aside("\n\n");
    std::cout << (isatty(STDOUT_FILENO) != 0 ? printable(text) : text) << std::flush;
    content_ += text;
  }

  void end_line() {
    erase_progress();
    if (first_text_) std::cout << std::endl;
  }

  std::string summary() const {
    if (usage_.is_null()) return "[stopped]\n";
    const Clock::time_point end = Clock::now();
    const std::chrono::duration<double> waited = first_text_.value_or(end) - start_;
    const std::chrono::duration<double> streamed = end - first_text_.value_or(end);
    const int tokens = usage_.at("completion_tokens");
    const bool has_rate = tokens > 1 && streamed.count() > 0;
    return fmt::format(
        "[{} tokens{}{}; the first after {:.2f} s; {} prompt tokens, {} cached]\n", tokens,
        has_rate ? fmt::format(" at {:.1f} tokens/s", (tokens - 1) / streamed.count()) : "",
        is_cut_short_ ? ", cut short by the limit" : "", waited.count(),
        usage_.at("prompt_tokens").get<int>(),
        usage_.at("prompt_tokens_details").at("cached_tokens").get<int>());
  }

  const std::string& content() const { return content_; }

 private:
  void show_progress(const Json& progress) {
    if (isatty(STDERR_FILENO) == 0 || Clock::now() - start_ < kRetryDelay) return;
    const Json& stage = progress.at("stage");
    std::string line = stage == "loading"  ? "waiting for the model"
                       : stage == "queued" ? "in the queue"
                                           : "reading the prompt";
    if (const Json& share = progress.at("share_done"); !share.is_null()) {
      const Json& left = progress.at("seconds_left");
      line += ": " + describe_estimate(
                         share, left.is_null() ? std::nullopt : std::optional(left.get<double>()));
    }
    erase_progress();
    aside("[" + line + "]");
    shows_progress_ = true;
  }

  void erase_progress() {
    if (std::exchange(shows_progress_, false)) std::cerr << "\r\x1B[K";
  }

  bool shows_progress_ = false;
  Clock::time_point start_ = Clock::now();
  std::optional<Clock::time_point> first_text_;
  std::string content_;
  bool has_reasoned_ = false;
  bool is_cut_short_ = false;
  Json usage_;
};

Json request_for(const ChatOptions& options) {
  Json request = {{"model", options.model},
                  {"messages", Json::array()},
                  {"stream", true},
                  {"return_progress", true},
                  {"stream_options", {{"include_usage", true}}}};
  if (!options.system.empty()) {
    request["messages"].push_back({{"role", "system"}, {"content", options.system}});
  }
  if (options.temperature) request["temperature"] = *options.temperature;
  if (options.max_tokens) request["max_tokens"] = *options.max_tokens;
  if (options.seed) request["seed"] = *options.seed;
  if (!options.reasoning_effort.empty()) request["reasoning_effort"] = options.reasoning_effort;
  return request;
}

// Adds the prompt and as much as there is of its answer to `request`, unless it throws. False if
// it was interrupted.
bool take_turn(const Client& client, Json& request, const std::string& prompt) {
  Json asked = request;
  asked["messages"].push_back({{"role", "user"}, {"content", prompt}});
  for (bool has_waited = false;; has_waited = true) {
    Transcript transcript;
    try {
      const bool is_whole = client.stream("/v1/chat/completions", asked,
                                          [&](const Json& event) { transcript.add(event); });
      transcript.end_line();
      aside(transcript.summary());
      asked["messages"].push_back({{"role", "assistant"}, {"content", transcript.content()}});
      if (!transcript.content().empty()) request = std::move(asked);
      return is_whole;
    } catch (const DaemonError& error) {
      transcript.end_line();
      if (error.code != "model_loading" && error.code != "model_recovering") throw;
    }
    if (!has_waited) aside("[waiting for the model to load]\n");
    if (!sleep_for(kRetryDelay)) return false;
  }
}

std::optional<std::string> read_message() {
  std::optional<std::string> line = read_line("> ");
  if (line != kFence) {
    for (std::optional<std::string> more; line && is_pasting() && (more = read_line(". "));) {
      *line += "\n" + *more;
    }
    return line;
  }
  std::string message;
  while ((line = read_line(". ")) && line != kFence) message += *line + "\n";
  if (!message.empty()) message.pop_back();
  return message;
}

std::string escaped(std::string_view text) {
  std::string path;
  for (const unsigned char byte : text) path += fmt::format("%{:02X}", byte);
  return path;
}

// Without a name, it lists the models.
void change_model(const Client& client, const std::string& name, Json& request) {
  if (name.empty()) {
    const Json models = client.get("/v1/models");
    for (const Json& model : models.at("data")) aside(model.at("id").get<std::string>() + "\n");
    return;
  }
  request["model"] = client.get("/v1/models/" + escaped(name)).at("id");
  aside("[" + request["model"].get<std::string>() + " answers from now on]\n");
}

}  // namespace

bool ask(const Client& client, const ChatOptions& options, const std::string& prompt) {
  catch_interrupts();
  Json request = request_for(options);
  return take_turn(client, request, prompt);
}

void converse(const Client& client, const ChatOptions& options) {
  // Fails now, not after the first message has been typed, if there is no daemon.
  client.get("/v1/models");
  const bool is_interactive = isatty(STDIN_FILENO) != 0;
  if (is_interactive) {
    catch_interrupts();
    aside(kHelp);
  }
  Json request = request_for(options);
  for (std::optional<std::string> message; (message = read_message()) && message != "/exit";) {
    if (message == "/clear") {
      request["messages"] = request_for(options)["messages"];
    } else if (message == "/help") {
      aside(kHelp);
    } else if (!message->empty()) {
      try {
        if (message->substr(0, message->find(' ')) == kModelCommand) {
          const std::size_t name = message->find_first_not_of(' ', kModelCommand.size());
          change_model(client, message->substr(std::min(name, message->size())), request);
        } else {
          take_turn(client, request, *message);
        }
      } catch (const std::runtime_error& error) {
        if (!is_interactive) throw;
        std::cerr << "diemux: " << printable(error.what()) << '\n';
      }
    }
  }
}

}  // namespace diemux::client
