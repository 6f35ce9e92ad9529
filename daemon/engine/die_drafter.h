#pragma once

// One reply's guesses from the drafter on the last die: an MTP head, or a draft model.

#include <array>
#include <cstdint>
#include <span>

#include "daemon/engine/drafter.h"
#include "kernels/ops/step.h"

namespace diemux::engine {

class DieDrafter final : public Drafter {
 public:
  // `all_replies` is the model's record, which a new reply goes by. It must outlive this.
  explicit DieDrafter(Acceptance& all_replies) : all_replies_(all_replies) {}

  // The die's guesses for what follows the first `length` tokens.
  void receive(std::size_t length, std::span<const Token> guesses);
  void learn(std::span<const Token> known) override;
  std::size_t propose(std::span<const Token> tokens, std::span<Guess> guesses) const override;

  float chance() const;
  // A guess costs the die time even if it gets no row. So a drafter that does not pay is tried
  // again less and less often.
  bool is_due_for_trial() const { return tokens_until_trial_ == 0; }

 private:
  Acceptance& all_replies_;
  Acceptance own_;
  std::array<Token, kernels::kMaxDrafts> guesses_{};
  std::size_t first_ = 0;  // Their places in the text.
  std::size_t end_ = 0;
  std::uint32_t trial_gap_ = 0;
  std::uint32_t tokens_until_trial_ = 0;
};

}  // namespace diemux::engine
