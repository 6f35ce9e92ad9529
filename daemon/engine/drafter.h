#pragma once

// Where one reply's guesses come from. A guess never changes a reply, only how soon it comes.

#include <cstdint>
#include <span>

#include "daemon/engine/job.h"

namespace diemux::engine {

struct Guess {
  Token token = 0;
  float chance = 0;  // That it is right, if those before it are.
};

// Neither function allocates.
class Drafter {
 public:
  virtual ~Drafter() = default;
  // `known` is the prompt and the reply, which has just grown by one.
  virtual void learn(std::span<const Token> known) = 0;
  // Fills the start of `guesses` with what may follow `tokens`, and says how many that is.
  // `tokens` are the known ones, and then any guesses that are still open.
  virtual std::size_t propose(std::span<const Token> tokens, std::span<Guess> guesses) const = 0;
};

// How often guesses of some kind have been right lately.
class Acceptance {
 public:
  void add(bool was_right) {
    right_ = kDecay * right_ + (was_right ? 1.0F : 0.0F);
    all_ = kDecay * all_ + 1;
  }
  // `expected` counts for as much as a few guesses.
  float chance(float expected) const {
    return (right_ + kExpectedWeight * expected) / (all_ + kExpectedWeight);
  }

 private:
  static constexpr float kDecay = 0.98F;
  static constexpr float kExpectedWeight = 3;

  float right_ = 0;
  float all_ = 0;
};

}  // namespace diemux::engine
