#include "daemon/engine/die_drafter.h"

#include <algorithm>

namespace diemux::engine {
namespace {

constexpr float kExpectedChance = 0.7F;
constexpr std::uint32_t kLongestTrialGap = 255;

}  // namespace

void DieDrafter::receive(std::size_t length, std::span<const Token> guesses) {
  std::ranges::copy(guesses, guesses_.begin());
  first_ = length;
  end_ = length + guesses.size();
}

void DieDrafter::learn(std::span<const Token> known) {
  if (tokens_until_trial_ > 0) --tokens_until_trial_;
  if (known.size() > end_) return;
  const bool was_right = guesses_.at(known.size() - 1 - first_) == known.back();
  own_.add(was_right);
  all_replies_.add(was_right);
  if (!was_right) end_ = 0;
  tokens_until_trial_ = trial_gap_ = was_right ? 0 : std::min(4 * trial_gap_ + 3, kLongestTrialGap);
}

std::size_t DieDrafter::propose(std::span<const Token> tokens, std::span<Guess> guesses) const {
  if (tokens.size() >= end_) return 0;
  const std::span<const Token> past = tokens.subspan(first_);
  if (!std::equal(past.begin(), past.end(), guesses_.begin())) return 0;
  const std::size_t count = std::min(guesses.size(), end_ - tokens.size());
  for (std::size_t i = 0; i < count; ++i) guesses[i] = {guesses_.at(past.size() + i), chance()};
  return count;
}

float DieDrafter::chance() const {
  return own_.chance(all_replies_.chance(kExpectedChance));
}

}  // namespace diemux::engine
