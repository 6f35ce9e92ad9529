#include "daemon/engine/lookup.h"

#include <algorithm>
#include <bit>

namespace diemux::engine {
namespace {

// A short key finds a place soon, and a long one tells similar places apart.
constexpr std::array<std::uint32_t, 4> kGrams{1, 2, 4, 8};
constexpr std::uint32_t kLongestMatch = 32;
constexpr std::uint32_t kMostSlots = 1 << 19;
// By class, until the reply itself has shown.
constexpr std::array kExpectedChances{0.0F, 0.1F, 0.3F, 0.55F, 0.75F, 0.85F, 0.95F};

std::size_t class_of(std::size_t length) {
  return std::bit_width(std::min<std::size_t>(length, kLongestMatch));
}

std::uint32_t match_length(std::span<const Token> tokens, std::uint32_t source) {
  if (source >= tokens.size()) return 0;
  const std::uint32_t most = std::min(source, kLongestMatch);
  std::uint32_t length = 0;
  while (length < most && tokens[source - 1 - length] == tokens[tokens.size() - 1 - length]) {
    ++length;
  }
  return length;
}

}  // namespace

Lookup::Lookup(std::span<const Token> known, std::uint32_t max_length)
    : sources_(std::bit_ceil(std::min<std::size_t>(2 * kGrams.size() * max_length, kMostSlots))),
      known_(known.size()) {
  for (std::size_t length = 1; length < known.size(); ++length) index(known.first(length));
  match_ = find(known, 0);
}

void Lookup::learn(std::span<const Token> known) {
  if (match_.length > 0) {
    acceptance_[class_of(match_.length)].add(known[match_.source] == known.back());
  }
  index(known.first(known.size() - 1));
  match_ = find(known, match_.source + 1);
  known_ = known.size();
}

std::size_t Lookup::propose(std::span<const Token> tokens, std::span<Guess> guesses) const {
  const auto open = static_cast<std::uint32_t>(tokens.size() - known_);
  const Match match = open == 0 ? match_ : find(tokens, match_.source + open);
  if (match.length == 0) return 0;
  for (std::size_t i = 0; i < guesses.size(); ++i) {
    const std::size_t source = match.source + i;
    const std::size_t kind = class_of(match.length + i);
    guesses[i] = {source < tokens.size() ? tokens[source] : guesses[source - tokens.size()].token,
                  acceptance_[kind].chance(kExpectedChances.at(kind))};
  }
  return guesses.size();
}

std::size_t Lookup::slot_of(std::span<const Token> tokens, std::uint32_t gram) const {
  std::uint64_t hash = gram;
  for (const Token token : tokens.last(gram)) hash = (hash + token + 1) * 0x9E3779B97F4A7C15ULL;
  return (hash >> 32) & (sources_.size() - 1);
}

// A token is known to follow `tokens`.
void Lookup::index(std::span<const Token> tokens) {
  for (const std::uint32_t gram : kGrams) {
    if (gram <= tokens.size()) sources_[slot_of(tokens, gram)] = tokens.size();
  }
}

// Staying at the place that the text has been following wins a tie.
Lookup::Match Lookup::find(std::span<const Token> tokens, std::uint32_t likely_source) const {
  Match best{likely_source, match_length(tokens, likely_source)};
  for (const std::uint32_t gram : kGrams) {
    if (gram > tokens.size()) break;
    const std::uint32_t source = sources_[slot_of(tokens, gram)];
    const std::uint32_t length = match_length(tokens, source);
    if (length > best.length) best = {source, length};
  }
  return best;
}

}  // namespace diemux::engine
