#pragma once

// What the scheduler is asked for, and what it reports.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/ops/sampling.h"

namespace diemux::engine {

using Token = std::uint32_t;
using RequestId = std::uint64_t;

// The most tokens that a reply may be ahead of what is known.
inline constexpr std::uint32_t kMaxGuesses = 64;

// Narrows the tokens that may come next. An exception fails the request, with its message.
class Constraint {
 public:
  virtual ~Constraint() = default;
  // Sets the work on the next mask going, if any is needed, and tells whether that is done.
  virtual bool is_ready() { return true; }
  // Any thread may call `wake`, once a mask is done that was not ready. It must not block.
  virtual void on_ready(const std::function<void()>& /*wake*/) {}
  // Once it is ready. A set bit allows a token; no words allow all. Valid until the next call.
  virtual std::span<const std::uint32_t> mask() = 0;
  virtual void accept(Token token) = 0;
  // Undoes the last calls of accept(): they were for guesses, and so at most kMaxGuesses.
  virtual void roll_back(std::uint32_t tokens) = 0;
};

struct Penalties {
  float presence = 0;    // Taken from a token that the reply holds.
  float frequency = 0;   // Taken once for each time that it does.
  float repetition = 1;  // Divides the logit of a token that the prompt or the reply holds.
};

struct LogitBias {
  Token token;
  float bias;
};

struct Job {
  RequestId id = 0;
  std::uint64_t client = 0;  // Clients take turns in the queue.
  std::vector<Token> prompt;
  // Prompt lengths, ascending, at which later prompts are likely to branch off.
  std::vector<std::uint32_t> branch_points;
  std::uint32_t max_tokens = UINT32_MAX;  // The context limits the reply too.
  std::vector<Token> stop_tokens;
  kernels::Sampling sampling;
  Penalties penalties;
  std::vector<LogitBias> biases;
  std::unique_ptr<Constraint> constraint;
};

// Tokens that were guessed and given a row, and how many of them have proved right.
struct DraftCounts {
  std::uint64_t drafted = 0;
  std::uint64_t accepted = 0;

  bool operator==(const DraftCounts&) const = default;
};

enum class Outcome { kStopToken, kLength, kCancelled, kFailed };

// An accepted request ends exactly once. An observer must not call back into the scheduler.
class Observer {
 public:
  virtual ~Observer() = default;
  // The request has left the queue, and this many of its prompt's tokens need no work.
  virtual void on_start(RequestId id, std::uint32_t cached_tokens) = 0;
  // A stop token is reported too. `drafts` are the reply's so far.
  virtual void on_token(RequestId id, const kernels::Prediction& prediction,
                        DraftCounts drafts) = 0;
  // In place of any token, from a model that pools.
  virtual void on_pooled(RequestId /*id*/, std::span<const float> /*values*/) {}
  // `reason` is empty unless the request failed.
  virtual void on_end(RequestId id, Outcome outcome, std::string_view reason) = 0;
};

}  // namespace diemux::engine
