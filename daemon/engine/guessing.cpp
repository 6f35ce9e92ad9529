// Which guesses go into a step of generated rows.
//
// A guess gets a row as if it had been drawn, with the penalties and the mask that it would bring.
// The row before it then shows whether it was. If not, the rows from there on are void, in this
// step and in later ones: their keys are written over, and a recurrent state has never taken them
// in.

#include <algorithm>

#include "daemon/engine/scheduler.h"

namespace diemux::engine {
namespace {

using kernels::kMaxDecodeRows;

// A drafter that only follows is kept if it takes less than this share of a step,
constexpr double kCheapFollowing = 0.015;
// and otherwise until it has wasted this many steps' time on a reply.
constexpr double kMostWastedSteps = 1;
constexpr double kLikely = 0.5;

// The last token of a reply takes no row.
std::uint32_t rows_left(const Sequence& sequence) {
  return sequence.max_length - 1 - static_cast<std::uint32_t>(sequence.tokens.size());
}

// Whether the next step is likely to have enough guesses from the host.
bool is_repeating(const Sequence& sequence) {
  std::array<Guess, 3> next;
  if (!sequence.host_drafter ||
      sequence.host_drafter->propose(sequence.tokens, next) < next.size()) {
    return false;
  }
  double chance = sequence.open_chance();
  for (const Guess& guess : next) chance *= guess.chance;
  return chance > kLikely;
}

}  // namespace

void Scheduler::begin_drafting(Sequence& sequence) {
  const Speculation& speculation = settings_.speculation;
  sequence.chances.reserve(kMaxGuesses);
  if (speculation.host_drafter && !sequence.host_drafter) {
    sequence.host_drafter = speculation.host_drafter(sequence.tokens, sequence.max_length);
  }
  sequence.die_drafter.reset();
  if (speculation.has_die_drafter) sequence.die_drafter.emplace(die_acceptance_);
  sequence.wasted_following_s = 0;
}

void Scheduler::add_replies(Flight& flight, std::span<Sequence* const> replies, DecodeLoad load) {
  // A reply that is being replayed has more rows that are certain, and they come first.
  std::array<std::uint32_t, kMaxDecodeRows> rows{};
  load.rows = replies.size();
  for (std::size_t i = 0; i < replies.size(); ++i) {
    const Sequence& sequence = *replies[i];
    rows[i] = std::min(sequence.length() - sequence.position, kMaxDecodeRows - load.rows + 1);
    load.rows += rows[i] - 1;
    load.depth += sequence.position / replies.size();
  }

  std::array<Guesses, kMaxDecodeRows> guesses;
  std::array<Bid, kMaxDecodeRows> bids{};
  bool has_bids = false;
  for (std::size_t i = 0; i < replies.size(); ++i) {
    if (replies[i]->position + 1 < replies[i]->length()) continue;
    bids[i].guesses = best_guesses(*replies[i], load, guesses[i]);
    has_bids = has_bids || !bids[i].guesses.empty();
  }
  if (has_bids) policy_for(load).share_rows(std::span(bids).first(replies.size()));
  for (std::size_t i = 0; i < replies.size(); ++i) {
    add_span(flight, *replies[i], rows[i]);
    add_guesses(flight, *replies[i], bids[i].guesses.first(bids[i].taken));
  }
  add_passes(flight, replies, load);
  for (std::size_t i = 0; i < replies.size(); ++i) settle(*replies[i], spans_[i]);
}

void Scheduler::run_ahead(Flight& flight, DecodeLoad load) {
  load.rows = 1;
  for (const auto& running : running_) {
    Sequence& sequence = *running;
    if (!sequence.host_drafter || sequence.has_row() || sequence.steps_in_flight >= load.lanes) {
      continue;
    }
    Guesses guesses;
    const std::size_t count = sequence.host_drafter->propose(sequence.tokens, guesses);
    load.depth = sequence.position;
    const std::uint32_t rows =
        policy_for(load).rows_ahead(std::span(guesses).first(count), sequence.open_chance());
    // A few rows take nearly as long as the right number, for which there will soon be room.
    if (rows == 0 || room_to_guess(sequence) < std::min(rows, rows_left(sequence))) continue;
    if (!open_guess(sequence, guesses[0])) continue;
    add_span(flight, sequence, 1);
    add_guesses(flight, sequence, std::span(guesses).subspan(1, rows - 1));
    return settle(sequence, spans_.back());
  }
}

// For rows after all of its tokens.
std::uint32_t Scheduler::room_to_guess(const Sequence& sequence) const {
  const auto end = static_cast<std::uint32_t>(sequence.tokens.size());
  const std::uint32_t room =
      std::min<std::uint32_t>(rows_left(sequence), kMaxGuesses - sequence.chances.size());
  if (!cache_.needs_journals()) return room;
  // A journal takes a state, which must cost no request its start and no user the last snapshot.
  const bool is_state_awaited =
      queue_.size() > 0 && running_.size() < settings_.max_running && cache_.idle_states() == 0;
  const bool has_journal =
      sequence.holding.journal != kNoId || cache_.can_spare_state(running_.size());
  // One row stays free for the token that is drawn after the last guess.
  const std::uint32_t taken = end - sequence.settled + 1;
  const std::uint32_t journal_rows = settings_.capacity.journal_rows;
  if (is_state_awaited || !has_journal || taken >= journal_rows) return 0;
  return std::min(room, journal_rows - taken);
}

// Nobody is preempted for a guess.
bool Scheduler::make_room(Sequence& sequence, std::uint32_t rows) {
  if (room_to_guess(sequence) < rows) return false;
  Holding& holding = sequence.holding;
  if (holding.pages.size() < pages_for(sequence.tokens.size() + rows)) {
    if (cache_.idle_pages() == 0) return false;
    cache_.add_page(holding);
  }
  if (cache_.needs_journals() && holding.journal == kNoId) cache_.open_journal(holding);
  return true;
}

// Of the drafter that promises more. The last die's guesses go in one step, at whose end it makes
// the next, so they leave `load` with one lane.
std::span<const Guess> Scheduler::best_guesses(const Sequence& sequence, DecodeLoad& load,
                                               Guesses& guesses) const {
  if (room_to_guess(sequence) == 0) return {};
  const auto room = std::span(guesses).first(std::min(rows_left(sequence), kMaxGuesses));
  std::span<const Guess> best;
  if (sequence.host_drafter)
    best = room.first(sequence.host_drafter->propose(sequence.tokens, room));
  if (!sequence.die_drafter) return best;

  std::array<Guess, kernels::kMaxDrafts> dies;
  const auto others = std::span(dies).first(sequence.die_drafter->propose(sequence.tokens, dies));
  const auto rate = [&](std::span<const Guess> offer, std::uint32_t lanes) {
    Bid bid{offer};
    return DraftPolicy(settings_.speculation.costs, 0, {1, load.depth, lanes})
        .share_rows({&bid, 1});
  };
  if (others.empty() || (!best.empty() && rate(best, load.lanes) > rate(others, 1))) return best;
  load.lanes = 1;
  std::ranges::copy(others, guesses.begin());
  return std::span(guesses).first(others.size());
}

bool Scheduler::open_guess(Sequence& sequence, Guess guess) {
  if (!make_room(sequence, 1) || !sequence.open_guess(guess)) return false;
  ++sequence.drafts.drafted;
  ++totals_.drafts.drafted;
  return true;
}

// To the step's last span, which is the sequence's.
void Scheduler::add_guesses(Flight& flight, Sequence& sequence, std::span<const Guess> guesses) {
  kernels::SpanInput& span = spans_.back();
  for (const Guess& guess : guesses) {
    if (!open_guess(sequence, guess)) break;
    span.tokens = std::span(sequence.tokens).subspan(span.position);
    filters_.add_output(span, {sequence.adjustments.list(), sequence.mask});
    ++sequence.position;
    ++flight.rows;
    ++flight.output_count;
  }
  flight.passengers[flight.span_count - 1].output_count = span.output_count;
}

void Scheduler::add_passes(Flight& flight, std::span<Sequence* const> replies,
                           const DecodeLoad& load) {
  const auto count = static_cast<std::uint32_t>(replies.size());
  const DraftPolicy policy = policy_for(load);
  double chance = 0;
  bool is_trial = false;
  for (Sequence* sequence : replies) {
    if (sequence->die_drafter) weigh_following(*sequence, policy);
    if (!sequence->die_drafter || sequence->has_row()) return;
    chance += sequence->die_drafter->chance() / count;
    is_trial = count == 1 && sequence->die_drafter->is_due_for_trial();
  }
  if (count == 1 && is_repeating(*replies[0])) return;
  std::uint32_t passes = std::max(policy.passes(count, chance), is_trial ? 1U : 0U);
  for (Sequence* sequence : replies) {
    passes = std::min(passes, room_to_guess(*sequence));
    if (passes == 0 || !make_room(*sequence, passes)) return;
  }
  flight.draft_passes = passes;
  for (kernels::SpanInput& span : spans_) span.draft_passes = passes;
}

// Once the drafter has missed a row, it is of no more use to the reply.
void Scheduler::weigh_following(Sequence& sequence, const DraftPolicy& policy) const {
  const DecodeCosts& costs = settings_.speculation.costs;
  if (costs.follow_s < kCheapFollowing * costs.trip_s[1] ||
      policy.repays_following(sequence.die_drafter.value().chance())) {
    sequence.wasted_following_s = 0;
    return;
  }
  sequence.wasted_following_s += costs.follow_s;
  if (sequence.wasted_following_s > kMostWastedSteps * costs.trip_s[1])
    sequence.die_drafter.reset();
}

// Completes a span, whose rows are all there.
void Scheduler::settle(Sequence& sequence, kernels::SpanInput& span) {
  span.pages = sequence.holding.pages;
  const std::uint32_t settled = std::min(sequence.position, sequence.length());
  if (cache_.needs_journals()) {
    span.journal = sequence.holding.journal;
    span.replayed = span.position - sequence.settled;
    span.unsettled = sequence.position - settled;
  }
  sequence.settled = settled;
  if (sequence.holding.journal != kNoId &&
      span.replayed + span.unsettled + span.draft_passes == 0) {
    cache_.close_journal(sequence.holding);
    may_admit_ = true;
  }
}

DraftPolicy Scheduler::policy_for(const DecodeLoad& load) const {
  return {settings_.speculation.costs, settings_.speculation.fixed_tokens, load};
}

}  // namespace diemux::engine
