#pragma once

// How many guesses are worth their rows. Pure: chances and a table of costs go in.

#include <array>
#include <cstdint>
#include <span>

#include "daemon/engine/drafter.h"
#include "kernels/ops/step.h"

namespace diemux::engine {

// In seconds, of which only the ratios matter.
struct DecodeCosts {
  std::array<double, kernels::kMaxDecodeRows + 1> trip_s{};  // Through all dies, by rows.
  double slowest_s = 0;    // The part of one row's trip that the slowest die takes.
  double slot_s = 0;       // For which a step holds the slot. Only steps in company wait for it.
  double attending_s = 0;  // More, for each row and each token before it.
  double follow_s = 0;     // For the drafter on the last die, like the next.
  double pass_s = 0;
};

// A step that is being put together.
struct DecodeLoad {
  std::uint32_t rows = 0;   // That it has without any guess.
  std::uint32_t depth = 0;  // Their mean position.
  // Steps of one reply that dies could work on at once, without delaying another's.
  std::uint32_t lanes = 1;
  bool delays_others = false;
};

// What one reply has to offer, and how much of it is taken.
struct Bid {
  std::span<const Guess> guesses;
  std::uint32_t taken = 0;
};

class DraftPolicy {
 public:
  // With `fixed_tokens`, a reply gets that many guesses a step wherever there is room.
  DraftPolicy(const DecodeCosts& costs, std::uint32_t fixed_tokens, const DecodeLoad& load)
      : costs_(costs), fixed_tokens_(fixed_tokens), load_(load) {}

  // Shares out the step's spare rows. Returns the tokens a second that it then expects.
  double share_rows(std::span<Bid> bids) const;
  // The rows of a step that holds only guesses, for dies that would otherwise wait. It is of use
  // only if the open guesses before it are right, which has the chance `open_chance`.
  std::uint32_t rows_ahead(std::span<const Guess> guesses, double open_chance) const;
  // How many tokens the drafter on the last die should guess for each of `replies`.
  std::uint32_t passes(std::uint32_t replies, double chance) const;
  // Whether that drafter would repay its following, in a reply that is alone.
  bool repays_following(double chance) const;

 private:
  double trip_s(std::uint32_t rows) const;
  double interval_s(std::uint32_t rows) const;
  bool is_fair(double seconds) const;
  bool is_worth_sending(std::uint32_t rows, double chance) const;
  double rate_alone(std::span<const Guess> guesses, std::uint32_t rows) const;
  double rate_with_passes(std::uint32_t replies, double chance, std::uint32_t count) const;
  double share_by_chance(std::span<Bid> bids) const;

  const DecodeCosts& costs_;
  std::uint32_t fixed_tokens_;
  DecodeLoad load_;
};

}  // namespace diemux::engine
