#pragma once

// Hands out the dies' KV pages and recurrent states, and remembers the prompts that they hold.
//
// Every die runs steps in the order of their submission. So the books here describe the dies as
// they will be once all submitted steps and all pending commands have run: a page can be shared,
// or given to another sequence, as soon as the last step that writes it has been submitted.

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "daemon/engine/job.h"
#include "daemon/engine/lru_pool.h"
#include "kernels/ops/program.h"
#include "kernels/ops/step.h"

namespace diemux::engine {

using PageId = LruPool::Id;
using StateId = LruPool::Id;
inline constexpr LruPool::Id kNoId = UINT16_MAX;

using kernels::pages_for;

std::uint32_t common_prefix(std::span<const Token> a, std::span<const Token> b);

// What one running sequence holds.
struct Holding {
  std::vector<PageId> pages;
  StateId state = 0;
  StateId journal = kNoId;  // While the state lags behind: see kernels::Span.
};

// Good until the cache next changes.
struct Match {
  std::uint32_t position = 0;  // Work can resume here.
  std::uint32_t common = 0;    // Further than `position` if no snapshot was taken where it ends.
  PageId page = kNoId;         // The one with the token before `position`.
  StateId snapshot = kNoId;
};

class PrefixCache {
 public:
  // Throws std::invalid_argument unless the pools hold one sequence of the whole context.
  explicit PrefixCache(const kernels::Capacity& capacity);

  // A window counts as a recurrent state: it too holds only where its sequence stands.
  bool is_recurrent() const { return states_.size() > 0; }
  bool needs_journals() const { return is_recurrent() && !has_only_windows_; }
  std::uint32_t page_count() const { return pool_.size(); }
  // Pages and states that no sequence holds, whether they cache anything or not.
  std::uint32_t idle_pages() const { return pool_.idle_count(); }
  std::uint32_t idle_states() const { return states_.idle_count(); }

  Match find(std::span<const Token> tokens) const;
  // How many idle pages open() would take.
  std::uint32_t pages_to_open(const Match& match, std::uint32_t token_count) const;
  // Gives a sequence a state, and pages for all of `tokens`, with `match` already in place.
  void open(Holding& holding, const Match& match, std::span<const Token> tokens);
  // Needs an idle page.
  void add_page(Holding& holding);
  // Notes that the rows of `prompt` from `first` to its end have been submitted as prefill.
  void record(const Holding& holding, std::span<const Token> prompt, std::uint32_t first);
  // Keeps the state, which stands at `position` of the prompt, if a state is idle.
  void take_snapshot(const Holding& holding, std::uint32_t position);
  // Whether a state is idle that holds no snapshot, or none of the `kept` latest.
  bool can_spare_state(std::size_t kept) const;
  // Needs an idle state.
  void open_journal(Holding& holding);
  void close_journal(Holding& holding);
  // If `prefill_position` is not 0, the state stands there and stays on as a snapshot.
  void close(Holding& holding, std::uint32_t prefill_position);

  // Forgets all that the sequence has read or written, and whatever was built on that.
  void distrust(const Holding& holding);
  void clear();

  // These must run, in order, before any further row.
  std::span<const kernels::StateCommand> pending_commands() const { return commands_; }
  void drop_commands(std::size_t count);

 private:
  // Pages that cache anything form a tree, in which only full pages have children. A sequence
  // holds a whole path and releases it from the far end, so the next page to reuse is a leaf.
  struct Page {
    std::uint32_t filled = 0;  // Leading rows that prefill wrote. 0 for a page outside the tree.
    PageId parent = kNoId;
    PageId first_child = kNoId;
    PageId next_sibling = kNoId;
    std::array<Token, kernels::kPageTokens> tokens;
  };
  struct Snapshot {
    PageId page = kNoId;
    std::uint32_t rows = 0;  // Of that page, that the state has seen.
  };

  PageId& first_child_of(PageId parent);
  void consider(PageId page, std::uint32_t start, std::uint32_t rows, Match& best) const;
  StateId take_state();
  void open_state(Holding& holding, const Match& match);
  void open_partial_page(Holding& holding, const Match& match, std::span<const Token> tokens);
  Snapshot place_of(const Holding& holding, std::uint32_t position) const;
  bool is_worth_keeping(const Snapshot& place) const;
  void forget_leaf(PageId page);
  void forget_tree(PageId root);
  void queue_copy(kernels::StateAction action, std::uint16_t from, std::uint16_t to);

  bool has_attention_;
  bool has_only_windows_;
  LruPool pool_;
  LruPool states_;
  std::vector<Page> pages_;
  std::vector<Snapshot> snapshots_;  // By state.
  PageId first_root_ = kNoId;
  std::vector<kernels::StateCommand> commands_;
};

}  // namespace diemux::engine
