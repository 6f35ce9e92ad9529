#include "model/grammar/pattern.h"

#include <algorithm>
#include <utility>

namespace diemux::grammar {
namespace {

using Kind = Regex::Kind;

constexpr std::size_t kMaxStates = 400'000;

std::uint32_t one_more(std::uint32_t length) {
  return length == kUnbounded ? length : length + 1;
}

Lengths either(Lengths a, Lengths b) {
  return {std::min(a.shortest, b.shortest), std::max(a.longest, b.longest)};
}

}  // namespace

// States are made from the end backwards, so each knows its lengths when it is made.
Pattern::Pattern(const Search& search, Allowance& allowance) : must_fail_(search.must_fail) {
  const Regex any{Kind::kChar, {}, std::make_shared<CharSet>(CharSet::all())};
  states_ = {{Kind::kChar, kMatched, 0, kMatched, {0, kUnbounded}, any.chars},
             {Kind::kChar, kMatched, 0, kMatchedIfLast, {0, 0}, std::make_shared<CharSet>()}};
  const char32_t entry = add_part(search.regex, kMatched, allowance);
  const Regex lead{Kind::kRepeat, {any}, nullptr, 0, kUnbounded};
  start_ = closure({add_repeat(lead, entry, allowance)}, /*at_start=*/true);
}

char32_t Pattern::add(State state, Allowance& allowance) {
  if (states_.size() == kMaxStates) {
    throw Unenforceable("a pattern has over 400,000 parts, with its counts written out");
  }
  allowance.spend(sizeof state);
  const Lengths next = states_[state.next].lengths;
  if (state.kind == Kind::kChoice) {
    state.lengths = either(next, states_[state.other].lengths);
  } else if (state.kind == Kind::kChar && !state.chars->empty() && next.shortest != kUnbounded) {
    state.lengths = {one_more(next.shortest), one_more(next.longest)};
  } else if (state.kind == Kind::kEnd && next.shortest == 0) {
    state.lengths = {0, 0};
  }
  state.family = states_.size();
  states_.push_back(std::move(state));
  return states_.back().family;
}

char32_t Pattern::add_part(const Regex& part, char32_t next, Allowance& allowance) {
  allowance.spend(1);
  if (part.kind == Kind::kRepeat) return add_repeat(part, next, allowance);
  if (part.kind == Kind::kSequence) {
    for (auto item = part.parts.rbegin(); item != part.parts.rend(); ++item) {
      next = add_part(*item, next, allowance);
    }
    return next;
  }
  if (part.kind != Kind::kChoice) {
    return add({.kind = part.kind, .next = next, .chars = part.chars}, allowance);
  }
  char32_t entry = add_part(part.parts[0], next, allowance);
  for (std::size_t i = 1; i < part.parts.size(); ++i) {
    entry = add({Kind::kChoice, add_part(part.parts[i], next, allowance), entry}, allowance);
  }
  return entry;
}

char32_t Pattern::add_repeat(const Regex& repeat, char32_t next, Allowance& allowance) {
  const Regex& body = repeat.parts[0];
  char32_t entry = next;
  if (repeat.most == kUnbounded) {
    entry = add({Kind::kChoice, next, next}, allowance);
    if (states_[entry].lengths.shortest != kUnbounded) states_[entry].lengths.longest = kUnbounded;
    const char32_t round = add_part(body, entry, allowance);
    states_[entry].other = round;
  } else {
    const std::size_t first = states_.size();
    const std::uint32_t rounds = repeat.most - repeat.least;
    for (std::uint32_t round = 0; round < rounds; ++round) {
      entry = add({Kind::kChoice, add_part(body, entry, allowance), next}, allowance);
    }
    const std::size_t made = states_.size() - first;
    for (std::size_t i = 0; rounds > 1 && i < made; ++i) {
      states_[first + i].family = first + i % (made / rounds);
    }
  }
  for (std::uint32_t round = 0; round < repeat.least; ++round) {
    entry = add_part(body, entry, allowance);
  }
  return entry;
}

Pattern::Places Pattern::closure(Places pending, bool at_start) const {
  // Each state is seen once before a '$', and once after one. A stamp saves clearing the table.
  constexpr char32_t kPastEnd = 1U << 31;
  thread_local std::vector<std::uint64_t> seen;
  thread_local std::uint64_t stamp = 0;
  seen.resize(std::max(seen.size(), 2 * states_.size()));
  ++stamp;

  Places places;
  while (!pending.empty()) {
    work::check();
    const char32_t past_end = pending.back() & kPastEnd;
    const char32_t index = pending.back() & ~kPastEnd;
    pending.pop_back();
    if (std::exchange(seen[2 * index + (past_end != 0)], stamp) == stamp) continue;
    const State& state = states_[index];
    if (index == kMatched && past_end == 0) return {kMatched};
    if (index == kMatched) {
      places += kMatchedIfLast;
    } else if (state.kind == Kind::kChar) {
      if (past_end == 0 && state.lengths.shortest != kUnbounded) places += index;
    } else if (state.kind != Kind::kStart || at_start) {
      pending += state.next | (state.kind == Kind::kEnd ? kPastEnd : past_end);
      if (state.kind == Kind::kChoice) pending += state.other | past_end;
    }
  }
  const auto family = [this](char32_t index) { return states_[index].family; };
  std::ranges::sort(places, {}, [&](char32_t index) { return std::pair(family(index), ~index); });
  const auto are_kin = [&](char32_t a, char32_t b) { return family(a) == family(b); };
  places.erase(std::unique(places.begin(), places.end(), are_kin), places.end());
  return places;
}

Pattern::Places Pattern::after(PlacesView places, char32_t character) const {
  Places moved;
  for (const char32_t index : places) {
    if (states_[index].chars->contains(character)) moved += states_[index].next;
  }
  return closure(std::move(moved), /*at_start=*/false);
}

bool Pattern::finds(std::u32string_view text) const {
  Places places = start_;
  for (const char32_t character : text) places = after(places, character);
  return is_match(places);
}

Lengths Pattern::lengths_left(PlacesView places) const {
  if (must_fail_) return is_settled(places) ? Lengths{} : Lengths{0, kUnbounded};
  Lengths lengths;
  for (const char32_t index : places) lengths = either(lengths, states_[index].lengths);
  return lengths;
}

void Pattern::add_edges(PlacesView places, CharRange range, std::u32string& edges) const {
  const CharSet* previous = nullptr;
  for (const char32_t index : places) {
    work::check();
    const CharSet* chars = states_[index].chars.get();
    if (std::exchange(previous, chars) != chars) chars->add_edges(range, edges);
  }
}

}  // namespace diemux::grammar
