#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "daemon/engine/adjustments.h"
#include "daemon/engine/die_drafter.h"
#include "daemon/engine/job.h"
#include "daemon/engine/prefix_cache.h"

namespace diemux::engine {

// The most tokens that its prompt and reply may have together.
std::uint32_t max_length_of(const Job& request, std::uint32_t context);

// A request, from its arrival to its end.
struct Sequence {
  Sequence(Job accepted, std::uint32_t context);

  // Without its open guesses.
  std::uint32_t length() const {
    return static_cast<std::uint32_t>(tokens.size() - chances.size());
  }
  std::uint32_t prompt_length() const { return static_cast<std::uint32_t>(request.prompt.size()); }
  bool is_in_prefill() const { return position < prompt_length(); }
  // False while the prediction of the next token is on its way.
  bool has_row() const { return position < length(); }
  bool has_page() const { return position < holding.pages.size() * kernels::kPageTokens; }
  // The last token is always computed, since the next one comes from its logits.
  std::span<const Token> cacheable() const;

  bool is_stop_token(Token token) const;

  // Goes on as if `guess` had been drawn. False for a token that could not be, would be the last,
  // or has no mask in time.
  bool open_guess(Guess guess);
  // That all open guesses are right.
  double open_chance() const;
  // The constraint is left ahead, until update_mask().
  void drop_guesses();
  // Call it again for as long as it leaves `awaits_mask`. Throws what the constraint does.
  void update_mask(std::optional<Token> accepted);

  Job request;
  std::vector<Token> tokens;   // The prompt, the reply so far, and then the open guesses.
  std::vector<float> chances;  // Of each of those.
  std::uint32_t max_length;
  Adjustments adjustments;  // For the token after all of `tokens`, like the mask.
  std::span<const std::uint32_t> mask;
  bool awaits_mask = false;           // It gets no row meanwhile.
  bool had_late_mask = false;         // Then a guess would only delay it.
  std::uint32_t dropped_guesses = 0;  // That the constraint still holds.
  std::unique_ptr<Drafter> host_drafter;
  DraftCounts drafts;
  std::uint64_t turn = 0;  // In the queue.
  bool has_started = false;
  std::uint32_t faults = 0;  // At which it was running.

  // The rest is set anew each time that the sequence is admitted.
  std::uint64_t ticket = 0;
  std::uint32_t attempt = 0;  // A wrong guess starts another, and voids the steps of the last.
  std::uint32_t steps_in_flight = 0;
  std::optional<DieDrafter> die_drafter;  // While the last die's drafter follows it.
  double wasted_following_s = 0;
  Holding holding;
  std::uint32_t position = 0;  // Rows before it have been submitted.
  std::uint32_t settled = 0;   // And those before this are in its recurrent state.
  std::uint32_t chunk_rows = 0;
  std::uint64_t last_step = 0;
  std::vector<std::uint32_t> snapshot_positions;  // Ascending, and all still ahead.
};

// Where to keep a recurrent state while computing `request`'s prompt from `match` on. Each
// snapshot ends a chunk and displaces an older one, so only the `budget` most useful are taken.
std::vector<std::uint32_t> plan_snapshots(const Job& request, const Match& match,
                                          std::uint32_t budget);

}  // namespace diemux::engine
