#include "daemon/engine/sequence.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace diemux::engine {
namespace {

// Computing this many rows again costs about as much as the step that a snapshot adds.
constexpr std::uint32_t kSnapshotGap = 24;
constexpr std::uint32_t kLeastSnapshotInterval = 1024;

}  // namespace

std::uint32_t max_length_of(const Job& request, std::uint32_t context) {
  const auto prompt = static_cast<std::uint32_t>(request.prompt.size());
  // A prompt that fills the context still has logits for one token.
  return prompt + std::min(request.max_tokens, context > prompt ? context - prompt : 1);
}

Sequence::Sequence(Job accepted, std::uint32_t context)
    : request(std::move(accepted)),
      tokens(request.prompt),
      max_length(max_length_of(request, context)),
      adjustments(request.penalties, request.biases, request.prompt) {}

std::span<const Token> Sequence::cacheable() const {
  return std::span(tokens).first(std::min(prompt_length(), length() - 1));
}

bool Sequence::is_stop_token(Token token) const {
  return std::ranges::find(request.stop_tokens, token) != request.stop_tokens.end();
}

bool Sequence::open_guess(Guess guess) {
  if (awaits_mask || had_late_mask) return false;
  const bool is_allowed = mask.empty() || (mask[guess.token / 32] >> guess.token % 32 & 1) != 0;
  if (!is_allowed || is_stop_token(guess.token) || tokens.size() + 1 >= max_length) return false;
  if (Constraint* constraint = request.constraint.get()) {
    // If the guess is right, the same failure will end the request in its proper place.
    awaits_mask = true;
    try {
      constraint->accept(guess.token);
      dropped_guesses = 1;
      had_late_mask = !constraint->is_ready();
      if (had_late_mask) return false;
      mask = constraint->mask();
    } catch (const std::exception&) {
      return false;
    }
    dropped_guesses = 0;
    awaits_mask = false;
  }
  tokens.push_back(guess.token);
  chances.push_back(guess.chance);
  adjustments.advance(tokens);
  return true;
}

double Sequence::open_chance() const {
  return std::accumulate(chances.begin(), chances.end(), 1.0, std::multiplies());
}

void Sequence::drop_guesses() {
  if (chances.empty()) return;
  position = std::min(position, length());
  ++attempt;
  for (; !chances.empty(); chances.pop_back(), tokens.pop_back()) {
    adjustments.retreat(tokens);
    if (request.constraint) ++dropped_guesses;
  }
}

void Sequence::update_mask(std::optional<Token> accepted) {
  Constraint* constraint = request.constraint.get();
  if (constraint == nullptr) return;
  if (dropped_guesses > 0) constraint->roll_back(std::exchange(dropped_guesses, 0));
  if (accepted) constraint->accept(*accepted);
  awaits_mask = !constraint->is_ready();
  if (accepted) had_late_mask = awaits_mask;
  if (!awaits_mask) mask = constraint->mask();
}

std::vector<std::uint32_t> plan_snapshots(const Job& request, const Match& match,
                                          std::uint32_t budget) {
  const auto length = static_cast<std::uint32_t>(request.prompt.size());
  const std::vector<std::uint32_t>& points = request.branch_points;
  std::vector<std::uint32_t> chosen;
  const auto offer = [&](std::uint32_t position) {
    const auto covers = [position](std::uint32_t earlier) {
      return earlier <= position && position - earlier < kSnapshotGap;
    };
    if (chosen.size() < budget && position > match.position && position < length &&
        !covers(match.position) && std::none_of(chosen.begin(), chosen.end(), covers)) {
      chosen.push_back(position);
    }
  };

  // For the next turn or a second try; for a third prompt that branches off where this one did;
  // for an edited last message; for another conversation with the same opening.
  offer(points.empty() ? length - 1 : std::min(points.back(), length - 1));
  offer(match.common);
  if (points.size() > 1) offer(points[points.size() - 2]);
  if (!points.empty()) offer(points.front());

  const std::uint32_t shares = budget - static_cast<std::uint32_t>(chosen.size()) + 1;
  const std::uint32_t interval = std::max(
      kLeastSnapshotInterval, pages_for((length - match.position) / shares) * kernels::kPageTokens);
  for (std::uint32_t next = match.position + interval; next < length; next += interval) offer(next);

  std::sort(chosen.begin(), chosen.end());
  return chosen;
}

}  // namespace diemux::engine
