#pragma once

// A request for a reply, in no API's words.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "daemon/engine/job.h"
#include "model/chat/conversation.h"
#include "model/grammar/grammar.h"

namespace diemux::api {

// A parser keeps each number to its API's range. prepare() checks what depends on the model or on
// this server's limits.
struct Options {
  // What is not set here comes from the model's defaults.
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<std::uint32_t> top_k;  // 0 keeps every token.
  std::optional<std::uint64_t> seed;   // None means a random one.
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<float> repetition_penalty;
  std::optional<std::vector<engine::LogitBias>> biases;
  std::optional<std::uint32_t> max_tokens;  // With 0, the prompt is only read, and so cached.
  std::optional<std::uint32_t> max_reasoning_tokens;
  std::optional<std::vector<std::string>> stop_strings;

  bool ignore_stop_tokens = false;
  // The reply ends once it has taken this long, and holds a line break.
  std::optional<double> patience_s;

  bool forbid_calls = false;  // The model still sees the tools.
  grammar::Constraint constraint;
  bool streams_calls = false;  // The client takes a call's arguments in pieces.

  // Asks for each token's logprob, and for this many of the likeliest: kMaxTopLogprobs at most.
  std::optional<std::uint8_t> logprobs;
  bool echo = false;  // The reply begins with its prompt, and has any logprobs for that too.
};

// A file with a gap in it.
struct Gap {
  struct OtherFile {
    std::string name;
    std::string text;
  };

  std::string before;
  std::string after;
  std::vector<OtherFile> surroundings;
};

// A conversation to answer, text or tokens to continue, or a gap to fill.
using Input = std::variant<chat::Conversation, std::string, std::vector<engine::Token>, Gap>;

inline constexpr std::uint32_t kMaxChoices = 128;  // Of one query, over all its inputs.

// Texts to embed; or, with a question, documents to score as answers to it.
struct Passages {
  static constexpr std::size_t kMaxCount = 2048;

  std::vector<std::variant<std::string, std::vector<engine::Token>>> texts;
  std::optional<std::string> question;
  std::optional<std::uint32_t> dimensions;  // Of each vector, which is cut before it is scaled.
};

struct Query {
  std::string model;  // Empty if the client names none.
  std::vector<Input> inputs;
  std::optional<Passages> passages;  // In their place. Each is a choice.
  std::uint32_t copies = 1;          // The replies to each input. Each reply is called a choice.
  Options options;
  bool wants_progress = false;  // Twice a second, until the first token.
};

}  // namespace diemux::api
