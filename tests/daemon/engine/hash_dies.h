#pragma once

// Dies whose pages and states hold hashes. A prediction depends on every earlier row's token,
// position and kind, so any wrong page, state or order changes the reply.

#include <array>
#include <bit>
#include <map>
#include <utility>
#include <vector>

#include "daemon/engine/scheduler.h"

namespace diemux::engine {

inline constexpr std::uint32_t kVocabulary = 1000;

inline std::uint32_t mix(std::uint32_t hash, std::uint32_t value) {
  return kernels::checksum_term(hash, 1, value) * 0x9E3779B1U + 1;
}

inline std::uint32_t row_hash(std::uint32_t before, Token token, kernels::RowKind kind) {
  return mix(before, 2 * token + static_cast<std::uint32_t>(kind));
}

// What a request gets from fresh dies that it has to itself.
inline std::vector<Token> reply_alone(const std::vector<Token>& prompt, std::size_t length) {
  std::uint32_t hash = 0;
  for (const Token token : prompt) hash = row_hash(hash, token, kernels::RowKind::kPrefill);
  std::vector<Token> reply;
  while (reply.size() < length) {
    reply.push_back(hash % kVocabulary);
    hash = row_hash(hash, reply.back(), kernels::RowKind::kDecode);
  }
  return reply;
}

// `count` tokens, which differ for each `theme`, after `start`.
inline std::vector<Token> text(std::uint32_t theme, std::size_t count,
                               std::vector<Token> start = {}) {
  start.push_back(theme % kVocabulary);
  for (std::uint32_t i = 1; i < count; ++i) start.push_back(mix(theme, i) % kVocabulary);
  return start;
}

inline SchedulerSettings settings(std::uint32_t pages, std::uint32_t states,
                                  std::uint32_t lanes = 1, std::uint32_t context = 0) {
  return {.capacity = {.kv_pages = pages,
                       .states = states,
                       .context = context > 0 ? context : pages * kernels::kPageTokens,
                       .step_rows = 512,
                       .step_outputs = kernels::kMaxSpans,
                       .journal_rows = states > 0 ? 24U : 0},
          .vocabulary = kVocabulary,
          .lanes = lanes,
          .depth = 2 * lanes + 2,
          .chunk_costs = {{128, 0.16}, {256, 0.29}, {512, 0.53}}};
}

// Rows cost about what they do on K80 dies.
inline DecodeCosts decode_costs(std::uint32_t dies) {
  return {.trip_s = {0, 1, 1.08, 1.22, 1.22, 2.1, 2.1, 2.1, 2.1},
          .slowest_s = 1.0 / dies,
          .follow_s = 0.01,
          .pass_s = 0.08};
}

// Knows the right text, but is wrong at some of its places.
class ScriptedDrafter final : public Drafter {
 public:
  ScriptedDrafter(std::vector<Token> right, std::uint32_t wrong_percent, float claimed_chance)
      : right_(std::move(right)), wrong_percent_(wrong_percent), claimed_chance_(claimed_chance) {}

  void learn(std::span<const Token> /*known*/) override {}
  std::size_t propose(std::span<const Token> tokens, std::span<Guess> guesses) const override {
    for (std::size_t i = 0; i < guesses.size(); ++i) {
      const auto place = static_cast<std::uint32_t>(tokens.size() + i);
      const Token right = place < right_.size() ? right_[place] : 0;
      const bool errs = mix(right, place) % 100 < wrong_percent_;
      guesses[i] = {(right + (errs ? 1 : 0)) % kVocabulary, claimed_chance_};
    }
    return guesses.size();
  }

 private:
  std::vector<Token> right_;
  std::uint32_t wrong_percent_;
  float claimed_chance_;
};

class HashDies {
 public:
  explicit HashDies(const kernels::Capacity& capacity)
      : shape_{.capacity = capacity, .width = 32, .vocabulary = kVocabulary},
        ring_(kernels::ring_bytes(kernels::ring_layout(shape_))),
        pages_(capacity.kv_pages),
        states_(capacity.states),
        journals_(capacity.states) {}

  std::vector<kernels::Prediction> run(const Step& step) {
    // The real writer rejects whatever is out of range.
    kernels::StepWriter(ring_, shape_).write(1, step.kind, step.spans, step.commands);
    for (const kernels::StateCommand& command : step.commands) {
      if (command.action == kernels::StateAction::kCopyPage) {
        pages_[command.to] = pages_[command.from];
      } else {
        store(command.to, states_[command.from]);
      }
    }
    std::vector<kernels::Prediction> predictions;
    std::vector<Tip> tips;
    for (const kernels::SpanInput& span : step.spans) {
      tips.push_back(predict(span, run(span, step.kind), predictions));
    }
    for (std::uint32_t pass = 0; pass < kernels::outline_of(step.kind, step.spans).drafting.passes;
         ++pass) {
      for (Tip& tip : tips) {
        tip.hash = row_hash(tip.hash, tip.token, kernels::RowKind::kDecode);
        const bool errs = mix(tip.hash, pass) % 100 < wrong_drafts_percent;
        tip.token = (tip.hash + (errs ? 1 : 0)) % kVocabulary;
        predictions.push_back({.chosen = {tip.token}});
      }
    }
    return predictions;
  }

  // What the pages and states hold turns to rubbish.
  void spoil() {
    for (Page& page : pages_) page.fill(kRubbish);
    for (std::size_t id = 0; id < states_.size(); ++id) store(id, kRubbish);
  }

  // How often a span's pages and state did not belong together. Its prediction is then wrong too.
  std::uint32_t mismatches() const { return mismatches_; }

  std::uint32_t wrong_drafts_percent = 30;

 private:
  using Page = std::array<std::uint32_t, kernels::kPageTokens>;
  static constexpr std::uint32_t kRubbish = 0xBAD;

  // The last row that held a right token, and what it drew.
  struct Tip {
    std::uint32_t hash = 0;
    Token token = 0;
  };

  // The logprob shows the whole filter, and the token only some of it, so that it can be guessed.
  static kernels::Prediction draw(std::uint32_t hash, const kernels::Filter& filter) {
    std::uint32_t digest = 0;
    for (const kernels::Adjustment& each : filter.adjustments) {
      digest += mix(mix(each.token, std::bit_cast<std::uint32_t>(each.penalty)),
                    std::bit_cast<std::uint32_t>(each.bias));
    }
    for (const std::uint32_t word : filter.mask) digest = mix(digest, word);
    Token token = (hash + (hash % 7 == 0 ? digest : 0)) % kVocabulary;
    while (!filter.mask.empty() && (filter.mask[token / 32] >> token % 32 & 1) == 0) {
      token = (token + 1) % kVocabulary;
    }
    return {.chosen = {token, static_cast<float>(mix(hash, digest) >> 8)}};
  }

  static Tip predict(const kernels::SpanInput& span, const std::vector<std::uint32_t>& hashes,
                     std::vector<kernels::Prediction>& predictions) {
    Tip tip;
    bool is_right = true;
    for (std::uint32_t output = 0; output < span.output_count; ++output) {
      const std::size_t row = hashes.size() - span.output_count + output;
      predictions.push_back(draw(hashes[row], span.filters[output]));
      is_right = is_right && (output == 0 || span.tokens[row] == tip.token);
      if (is_right) tip = {hashes[row], predictions.back().chosen.token};
    }
    return tip;
  }

  // A state and a journal share their memory, so writing one spoils the other.
  void store(std::size_t id, std::uint32_t hash) {
    states_[id] = hash;
    journals_[id].assign(shape_.capacity.journal_rows, kRubbish);
  }
  Token& journal_at(const kernels::SpanInput& span, std::uint32_t position) {
    states_[span.journal] = kRubbish;
    journals_[span.journal].resize(shape_.capacity.journal_rows);
    return journals_[span.journal][position % shape_.capacity.journal_rows];
  }

  // Moves the state on as far as the span says, and gives what it is before the span's first row.
  std::uint32_t recur(const kernels::SpanInput& span, kernels::RowKind kind) {
    const std::uint32_t first = span.position - span.replayed;
    const auto end = static_cast<std::uint32_t>(span.position + span.tokens.size());
    std::uint32_t hash = first > 0 ? states_[span.state] : 0;
    std::uint32_t before_span = 0;
    for (std::uint32_t at = first; at < end; ++at) {
      if (at == span.position) before_span = hash;
      const Token token =
          at < span.position ? journal_at(span, at) : span.tokens[at - span.position];
      hash = row_hash(hash, token, kind);
      if (at + 1 == end - span.unsettled) store(span.state, hash);
      if (at >= end - span.unsettled) journal_at(span, at) = token;
    }
    return before_span;
  }

  // Gives each row's hash.
  std::vector<std::uint32_t> run(const kernels::SpanInput& span, kernels::RowKind kind) {
    const auto cell = [&](std::uint32_t position) -> std::uint32_t& {
      return pages_[span.pages[position / kernels::kPageTokens]][position % kernels::kPageTokens];
    };
    const std::uint32_t earlier_mismatches = mismatches_;
    std::uint32_t position = span.position;
    const std::uint32_t state = states_.empty() ? 0 : recur(span, kind);
    std::uint32_t hash = position > 0 && !pages_.empty() ? cell(position - 1) : state;
    if (!states_.empty() && state != hash) ++mismatches_;
    // Each page must follow from the one before it.
    for (std::uint32_t start = kernels::kPageTokens; !pages_.empty() && start < position;
         start += kernels::kPageTokens) {
      if (predecessor_[cell(start)] != cell(start - 1)) ++mismatches_;
    }
    if (mismatches_ != earlier_mismatches) hash = mix(hash, kRubbish);
    std::vector<std::uint32_t> hashes;
    for (const Token token : span.tokens) {
      const std::uint32_t before = std::exchange(hash, row_hash(hash, token, kind));
      if (position % kernels::kPageTokens == 0) predecessor_[hash] = before;
      if (!pages_.empty()) cell(position) = hash;
      hashes.push_back(hash);
      ++position;
    }
    return hashes;
  }

  kernels::RingShape shape_;
  std::vector<std::byte> ring_;
  std::vector<Page> pages_;
  std::vector<std::uint32_t> states_;
  std::vector<std::vector<Token>> journals_;
  std::map<std::uint32_t, std::uint32_t> predecessor_;
  std::uint32_t mismatches_ = 0;
};

}  // namespace diemux::engine
