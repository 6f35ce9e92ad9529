#pragma once

// A reply, in no API's words. It begins with Progress, and ends with Usage and End. A Failure can
// come at any point, even first, and nothing follows it. If a query has several choices, each has
// its own Usage and End.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "daemon/api/error.h"

namespace diemux::api::reply {

struct Usage {
  std::uint32_t prompt_tokens = 0;
  std::uint32_t cached_tokens = 0;  // Of those.
  std::uint32_t generated_tokens = 0;
  std::uint32_t reasoning_tokens = 0;  // Of those.
  std::uint64_t drafted_tokens = 0;
  std::uint64_t accepted_drafts = 0;  // Of those.
  double prompt_s = 0;                // From leaving the queue to the first token.
  double reply_s = 0;                 // From the first token to the last.
};

struct Progress {
  enum class Stage { kLoading, kQueued, kStarted };

  Stage stage;
  std::string model;  // Its own name, whatever the client called it.
  Usage so_far;
  // Of this stage, if they are known.
  std::optional<double> share_done;
  std::optional<double> seconds_left;
};

// The events that follow are of this choice. The choices of one input are numbered together.
struct Turn {
  std::uint32_t choice;
};

// These two hold whole characters, and at least one.
struct Reasoning {
  std::string text;
};
struct Text {
  std::string text;
};

// Begins a call. The pieces that follow it add up to a JSON object. Only a client that takes them
// as they are written can see the reply end before that, in End::kLength or a Failure.
struct CallName {
  std::string name;
};
struct CallArguments {
  std::string piece;
};

// Of one token, if the query asks. It comes before the token's text, which may be held back.
struct Logprobs {
  struct Candidate {
    std::string spelling;  // May be part of a character.
    float logprob;         // NaN for the first token of an echoed prompt.
  };

  Candidate chosen;
  std::vector<Candidate> likeliest;
  std::size_t offset;  // The characters of all tokens before it.
};

// The stop string that was met. It comes before the Usage.
struct StoppedAt {
  std::string text;
};

// In place of any text: a passage's vector, of length 1, or its one score.
struct Values {
  std::vector<float> values;
};

enum class End { kStopToken, kStopString, kLength };

struct Failure {
  Error error;
};

using Event = std::variant<Progress, Turn, Reasoning, Text, CallName, CallArguments, Logprobs,
                           StoppedAt, Values, Usage, End, Failure>;

}  // namespace diemux::api::reply
