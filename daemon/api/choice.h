#pragma once

// One reply to a query: from the engine's tokens to its events.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "daemon/api/reply.h"
#include "daemon/engine/job.h"
#include "model/chat/reply_parser.h"
#include "model/text/tokenizer.h"

namespace diemux::api {

inline constexpr std::size_t kMaxStopBytes = 1024;

// Times are in seconds, from any fixed moment.
class Choice {
 public:
  using Events = std::vector<reply::Event>;

  struct Brief {
    std::uint32_t prompt_tokens = 0;
    std::uint32_t max_tokens = UINT32_MAX;
    std::vector<engine::Token> stop_tokens;
    std::vector<std::string> stop_strings;
    std::optional<double> patience_s;
    std::optional<std::uint8_t> top_logprobs;
    std::string echo;
    bool streams_calls = false;
    // If not empty, the engine reports all of these but the first before the reply's own tokens.
    std::vector<engine::Token> scored_prompt;
    std::uint32_t dimensions = 0;  // Of a passage's vector; 0 for a score.
  };

  // The tokenizer must outlive this.
  Choice(Brief brief, chat::ReplyFormat format, const text::Tokenizer& tokenizer);

  Events start(std::uint32_t cached_tokens, double now_s);
  Events take(const kernels::Prediction& prediction, const engine::DraftCounts& drafts,
              double now_s);
  Events take(std::vector<float> pooled, double now_s);
  // Set if the reply is complete, whatever the engine would add.
  std::optional<reply::End> end() const { return end_; }
  // What was held back.
  Events flush();
  // The last events. `engines_end` counts only if the reply has none of its own. Throws if a call
  // that the client has in part came to nothing, unless the token limit is the cause.
  Events finish(reply::End engines_end) const;

  const reply::Usage& usage() const { return usage_; }

 private:
  void count_token(double now_s);
  reply::Logprobs describe(const kernels::Prediction& prediction);
  void add(chat::Reply part, Events& events);
  void send_more_of(chat::ToolCall call, Events& events);
  void send_rest_of(chat::ToolCall call, Events& events);
  bool continues_open_call(const chat::ToolCall& call) const;
  std::string met_stop_string() const;

  Brief brief_;
  const text::Tokenizer* tokenizer_;
  chat::ReplyParser parser_;
  reply::Usage usage_;
  std::optional<reply::End> end_;
  std::optional<chat::ToolCall> open_call_;  // As far as it has been sent.
  bool has_lost_call_ = false;
  double started_s_ = 0;
  std::size_t scored_ = 1;
  std::size_t characters_ = 0;
  bool has_line_break_ = false;
  std::string recent_;  // The last that the model wrote, if there are stop strings.
};

}  // namespace diemux::api
