#include "daemon/engine/adjustments.h"

#include <algorithm>

namespace diemux::engine {

Adjustments::Adjustments(const Penalties& penalties, std::span<const LogitBias> biases,
                         std::span<const Token> prompt)
    : penalties_(penalties), prompt_tokens_(prompt.size()) {
  if (has_penalties()) {
    list_.reserve(kernels::kMaxAdjustments);
    tallies_.reserve(kernels::kMaxAdjustments);
  }
  for (const LogitBias& bias : biases) {
    const std::size_t entry = entry_for(bias.token);
    list_[entry].bias = tallies_[entry].bias = bias.bias;
  }
  const std::size_t first = prompt.size() - std::min<std::size_t>(prompt.size(), kPenaltyWindow);
  for (std::size_t position = first; position < prompt.size(); ++position) {
    count(prompt, position, +1);
  }
}

void Adjustments::advance(std::span<const Token> tokens) {
  if (!has_penalties()) return;
  if (tokens.size() > kPenaltyWindow) count(tokens, tokens.size() - kPenaltyWindow - 1, -1);
  count(tokens, tokens.size() - 1, +1);
}

void Adjustments::retreat(std::span<const Token> tokens) {
  if (!has_penalties()) return;
  count(tokens, tokens.size() - 1, -1);
  if (tokens.size() > kPenaltyWindow) count(tokens, tokens.size() - kPenaltyWindow - 1, +1);
}

bool Adjustments::has_penalties() const {
  return penalties_.presence != 0 || penalties_.frequency != 0 || penalties_.repetition != 1;
}

std::size_t Adjustments::entry_for(Token token) {
  const auto found = std::find_if(list_.begin(), list_.end(),
                                  [token](const auto& entry) { return entry.token == token; });
  const auto entry = static_cast<std::size_t>(found - list_.begin());
  if (entry == list_.size()) {
    list_.push_back({.token = token});
    tallies_.emplace_back();
  }
  return entry;
}

void Adjustments::count(std::span<const Token> tokens, std::size_t position, int change) {
  const bool in_reply = position >= prompt_tokens_;
  if (!in_reply && penalties_.repetition == 1) return;
  const std::size_t entry = entry_for(tokens[position]);
  Tally& tally = tallies_[entry];
  tally.in_window += change;
  if (in_reply) tally.in_reply += change;

  if (tally.in_window == 0 && tally.bias == 0) {
    list_[entry] = list_.back();
    tally = tallies_.back();
    list_.pop_back();
    tallies_.pop_back();
    return;
  }
  list_[entry].penalty = tally.in_window > 0 ? penalties_.repetition : 1;
  list_[entry].bias = tally.bias - penalties_.frequency * static_cast<float>(tally.in_reply) -
                      (tally.in_reply > 0 ? penalties_.presence : 0);
}

}  // namespace diemux::engine
