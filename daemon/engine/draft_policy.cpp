#include "daemon/engine/draft_policy.h"

#include <algorithm>

namespace diemux::engine {
namespace {

using kernels::kMaxDecodeRows;

// The chances and the costs are both estimates, so a smaller gain is not worth trying for.
constexpr double kLeastGain = 1.03;
// One reply's guesses may slow the others' step by this much.
constexpr double kMostDelay = 1.3;

}  // namespace

double DraftPolicy::share_rows(std::span<Bid> bids) const {
  if (fixed_tokens_ > 0) {
    std::uint32_t rows = load_.rows;
    for (std::uint32_t round = 0; round < fixed_tokens_; ++round) {
      for (Bid& bid : bids) {
        if (rows == kMaxDecodeRows || bid.taken == bid.guesses.size()) continue;
        ++bid.taken;
        ++rows;
      }
    }
    return 0;
  }
  if (load_.rows > 1 || load_.lanes == 1) return share_by_chance(bids);
  Bid& bid = bids.front();
  double best = std::max(kLeastGain / trip_s(1), rate_alone(bid.guesses, 1));
  for (std::uint32_t rows = 2; rows <= kMaxDecodeRows && rows <= bid.guesses.size() + 1; ++rows) {
    const double rate = rate_alone(bid.guesses, rows);
    if (rate <= best || !is_fair(trip_s(rows))) continue;
    best = rate;
    bid.taken = rows - 1;
  }
  return best;
}

// Adds the likeliest guess again and again, and keeps the best of the steps on the way.
double DraftPolicy::share_by_chance(std::span<Bid> bids) const {
  std::array<std::uint32_t, kMaxDecodeRows> taken{};
  std::array<double, kMaxDecodeRows> chances{};
  chances.fill(1);
  const auto next_chance = [&](std::size_t i) {
    return taken[i] < bids[i].guesses.size() ? chances[i] * bids[i].guesses[taken[i]].chance : 0;
  };
  double tokens = load_.rows;
  double best = kLeastGain * tokens / trip_s(load_.rows);
  for (std::uint32_t rows = load_.rows + 1; rows <= kMaxDecodeRows; ++rows) {
    std::size_t likeliest = 0;
    for (std::size_t i = 1; i < bids.size(); ++i) {
      if (next_chance(i) > next_chance(likeliest)) likeliest = i;
    }
    if (next_chance(likeliest) == 0 || !is_fair(trip_s(rows))) break;
    tokens += chances[likeliest] = next_chance(likeliest);
    ++taken[likeliest];
    if (tokens / trip_s(rows) <= best) continue;
    best = tokens / trip_s(rows);
    for (std::size_t i = 0; i < bids.size(); ++i) bids[i].taken = taken[i];
  }
  return best;
}

std::uint32_t DraftPolicy::rows_ahead(std::span<const Guess> guesses, double open_chance) const {
  if (guesses.empty()) return 0;
  // The first of them stands where an ordinary step has its certain row.
  Bid bid{guesses.subspan(1)};
  share_rows({&bid, 1});
  const std::uint32_t rows = 1 + bid.taken;
  return fixed_tokens_ > 0 || is_worth_sending(rows, open_chance * guesses[0].chance) ? rows : 0;
}

std::uint32_t DraftPolicy::passes(std::uint32_t replies, double chance) const {
  const std::uint32_t most = kMaxDecodeRows / replies - 1;
  if (fixed_tokens_ > 0) return std::min(fixed_tokens_, most);
  std::uint32_t best = 0;
  double best_rate = kLeastGain * rate_with_passes(replies, chance, 0);
  for (std::uint32_t count = 1; count <= most; ++count) {
    if (!is_fair(trip_s(replies * (count + 1)) + count * costs_.pass_s)) break;
    const double rate = rate_with_passes(replies, chance, count);
    if (rate <= best_rate) continue;
    best_rate = rate;
    best = count;
  }
  return best;
}

bool DraftPolicy::repays_following(double chance) const {
  for (std::uint32_t count = 1; count < kMaxDecodeRows; ++count) {
    if (rate_with_passes(1, chance, count) > 1 / trip_s(1)) return true;
  }
  return fixed_tokens_ > 0;
}

double DraftPolicy::trip_s(std::uint32_t rows) const {
  return costs_.trip_s.at(rows) + costs_.attending_s * rows * load_.depth;
}

// Between the results of steps that follow each other through the dies.
double DraftPolicy::interval_s(std::uint32_t rows) const {
  const double share = std::max(costs_.slowest_s / costs_.trip_s[1], 1.0 / load_.lanes);
  return std::max(share * trip_s(rows), costs_.slot_s);
}

bool DraftPolicy::is_fair(double seconds) const {
  return !load_.delays_others || seconds <= kMostDelay * trip_s(load_.rows);
}

// A step that was right saves most of a trip. One that was wrong holds up the next, which has
// fewer rows as a rule, and keeps the slot from going ahead of that one.
bool DraftPolicy::is_worth_sending(std::uint32_t rows, double chance) const {
  const double gain = trip_s(rows) - interval_s(rows);
  const double loss = (interval_s(rows) + trip_s(rows) - trip_s(1)) / 2 + costs_.slot_s;
  return chance * gain > (1 - chance) * loss;
}

// Up to the first wrong guess, in steps of `rows`.
double DraftPolicy::rate_alone(std::span<const Guess> guesses, std::uint32_t rows) const {
  double tokens = 1;
  double seconds = trip_s(rows);
  double chance = 1;
  for (std::size_t i = 0; i < guesses.size(); ++i) {
    chance *= guesses[i].chance;
    if ((i + 1) % rows == 0) {
      // By the time that a step is sent, all but the last few guesses have been judged.
      double open_chance = 1;
      const std::size_t open = std::min<std::size_t>(i + 1, std::size_t{rows} * (load_.lanes - 1));
      for (const Guess& guess : guesses.subspan(i + 1 - open, open)) open_chance *= guess.chance;
      if (!is_worth_sending(rows, open_chance)) break;
      seconds += chance * interval_s(rows);
    }
    tokens += chance;
  }
  return tokens / seconds;
}

double DraftPolicy::rate_with_passes(std::uint32_t replies, double chance,
                                     std::uint32_t count) const {
  double tokens = 1;
  for (std::uint32_t i = 0; i < count; ++i) tokens = 1 + chance * tokens;
  return replies * tokens /
         (trip_s(replies * (count + 1)) + costs_.follow_s + count * costs_.pass_s);
}

}  // namespace diemux::engine
