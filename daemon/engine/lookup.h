#pragma once

// Guesses that the text goes on as it did where it last read the same.

#include <array>
#include <cstdint>
#include <vector>

#include "daemon/engine/drafter.h"

namespace diemux::engine {

// It judges its guess at every token, whether that had a row or not. So it costs the dies nothing
// to find out that a text does not repeat, or that it has begun to.
class Lookup final : public Drafter {
 public:
  // `max_length` is the most tokens that it will see.
  Lookup(std::span<const Token> known, std::uint32_t max_length);

  void learn(std::span<const Token> known) override;
  std::size_t propose(std::span<const Token> tokens, std::span<Guess> guesses) const override;

 private:
  // The `length` tokens before `source` are the text's last.
  struct Match {
    std::uint32_t source = 0;
    std::uint32_t length = 0;
  };

  // A longer match is a better sign. Its class is the bit width of its length.
  static constexpr std::size_t kClasses = 7;

  std::size_t slot_of(std::span<const Token> tokens, std::uint32_t gram) const;
  void index(std::span<const Token> tokens);
  Match find(std::span<const Token> tokens, std::uint32_t likely_source) const;

  std::vector<std::uint32_t> sources_;  // By the hash of the few tokens before them.
  std::size_t known_;
  Match match_;  // Of the known tokens.
  std::array<Acceptance, kClasses> acceptance_;
};

}  // namespace diemux::engine
