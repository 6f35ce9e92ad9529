#pragma once

// A reply, in no API's words. It begins with Progress, and ends with Usage and End. A Failure can
// come at any point, even first, and nothing follows it.

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "daemon/api/error.h"

namespace diemux::api::reply {

struct Usage {
  std::uint32_t prompt_tokens = 0;
  std::uint32_t cached_tokens = 0;  // Of those.
  std::uint32_t generated_tokens = 0;
  std::uint64_t drafted_tokens = 0;
  std::uint64_t accepted_drafts = 0;  // Of those.
  double prompt_s = 0;                // From leaving the queue to the first token.
  double reply_s = 0;                 // From the first token to the last.
};

struct Progress {
  enum class Stage { kQueued, kStarted };

  Stage stage;
  std::string model;  // Its own name, whatever the client called it.
  Usage so_far;
};

// These two hold whole characters, and at least one.
struct Reasoning {
  std::string text;
};
struct Text {
  std::string text;
};

// Begins a call. The pieces that follow it add up to a JSON object.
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
    float logprob;
  };

  Candidate chosen;
  std::vector<Candidate> likeliest;
  std::size_t offset;  // The characters of all tokens before it.
};

enum class End { kStopToken, kStopString, kLength };

struct Failure {
  Error error;
};

using Event =
    std::variant<Progress, Reasoning, Text, CallName, CallArguments, Logprobs, Usage, End, Failure>;

}  // namespace diemux::api::reply
