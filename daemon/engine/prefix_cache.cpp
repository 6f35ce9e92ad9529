#include "daemon/engine/prefix_cache.h"

#include <algorithm>
#include <cassert>
#include <stdexcept>
#include <utility>

namespace diemux::engine {
namespace {

using kernels::kPageTokens;
using kernels::StateAction;

static_assert(kMaxGuesses + kernels::kMaxDecodeRows <= kernels::kMaxRowsTakenBack);

// Without attention the dies have no pages, but the tree still needs somewhere to keep tokens.
std::uint32_t checked_page_count(const kernels::Capacity& capacity) {
  const std::uint32_t per_sequence = pages_for(capacity.context);
  const std::uint32_t count =
      capacity.kv_pages > 0
          ? capacity.kv_pages
          : std::min<std::uint32_t>(per_sequence * std::max(capacity.states, 1U), kNoId);
  if (count < per_sequence || count > kNoId || capacity.states > kNoId) {
    throw std::invalid_argument("the KV pool must hold one whole context, in under 65536 pages");
  }
  return count;
}

}  // namespace

std::uint32_t common_prefix(std::span<const Token> a, std::span<const Token> b) {
  const auto end = std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first;
  return static_cast<std::uint32_t>(end - a.begin());
}

PrefixCache::PrefixCache(const kernels::Capacity& capacity)
    : has_attention_(capacity.kv_pages > 0),
      has_only_windows_(capacity.has_only_windows != 0),
      pool_(checked_page_count(capacity)),
      states_(capacity.states),
      pages_(pool_.size()),
      snapshots_(states_.size()) {}

Match PrefixCache::find(std::span<const Token> tokens) const {
  Match best;
  // Siblings can be equal, when they were computed side by side, so the search may branch.
  std::vector<std::pair<PageId, std::uint32_t>> families = {{first_root_, 0}};
  while (!families.empty()) {
    const auto [first, start] = families.back();
    families.pop_back();
    for (PageId id = first; id != kNoId; id = pages_[id].next_sibling) {
      const Page& page = pages_[id];
      const std::uint32_t rows =
          common_prefix({page.tokens.data(), page.filled}, tokens.subspan(start));
      consider(id, start, rows, best);
      if (rows == kPageTokens) families.emplace_back(page.first_child, start + rows);
    }
  }
  return best;
}

void PrefixCache::consider(PageId page, std::uint32_t start, std::uint32_t rows,
                           Match& best) const {
  if (rows == 0) return;
  best.common = std::max(best.common, start + rows);
  if (!is_recurrent() && start + rows > best.position) {
    best.position = start + rows;
    best.page = page;
  }
  for (std::uint32_t state = 0; state < states_.size(); ++state) {
    const Snapshot& snapshot = snapshots_[state];
    if (snapshot.page == page && snapshot.rows <= rows && start + snapshot.rows > best.position) {
      best.position = start + snapshot.rows;
      best.page = page;
      best.snapshot = static_cast<StateId>(state);
    }
  }
}

std::uint32_t PrefixCache::pages_to_open(const Match& match, std::uint32_t token_count) const {
  std::uint32_t count = pages_for(token_count);
  PageId page = match.position % kPageTokens == 0 ? match.page : pages_[match.page].parent;
  for (; page != kNoId; page = pages_[page].parent) count -= pool_.is_idle(page) ? 0 : 1;
  return count;
}

void PrefixCache::open(Holding& holding, const Match& match, std::span<const Token> tokens) {
  if (is_recurrent()) open_state(holding, match);
  const bool ends_within_page = match.position % kPageTokens != 0;
  holding.pages.resize(match.position / kPageTokens);
  PageId page = ends_within_page ? pages_[match.page].parent : match.page;
  for (auto place = holding.pages.rbegin(); place != holding.pages.rend(); ++place) {
    pool_.hold(*place = page);
    page = pages_[page].parent;
  }
  if (ends_within_page) open_partial_page(holding, match, tokens);
  while (holding.pages.size() < pages_for(tokens.size())) add_page(holding);
}

StateId PrefixCache::take_state() {
  const StateId state = states_.next();
  states_.hold(state);
  snapshots_[state] = {};
  return state;
}

void PrefixCache::open_state(Holding& holding, const Match& match) {
  if (match.snapshot != kNoId) states_.reuse_last(match.snapshot);
  holding.state = take_state();
  if (match.snapshot != kNoId) queue_copy(StateAction::kCopyState, match.snapshot, holding.state);
}

void PrefixCache::open_partial_page(Holding& holding, const Match& match,
                                    std::span<const Token> tokens) {
  const std::uint32_t rows = match.position % kPageTokens;
  if (pool_.is_idle(match.page) && pages_[match.page].filled == rows) {
    // Nothing is lost by writing on.
    pool_.hold(match.page);
    holding.pages.push_back(match.page);
    return;
  }
  add_page(holding);
  const PageId copy = holding.pages.back();
  if (has_attention_) queue_copy(StateAction::kCopyPage, match.page, copy);
  record(holding, tokens.first(match.position), match.position - rows);
  // Either page leads to these snapshots, and the copy will stay longer.
  for (Snapshot& snapshot : snapshots_) {
    if (snapshot.page == match.page && snapshot.rows <= rows) snapshot.page = copy;
  }
}

void PrefixCache::add_page(Holding& holding) {
  assert(idle_pages() > 0);
  const PageId page = pool_.next();
  forget_leaf(page);
  pool_.hold(page);
  holding.pages.push_back(page);
}

void PrefixCache::record(const Holding& holding, std::span<const Token> prompt,
                         std::uint32_t first) {
  for (std::uint32_t position = first; position < prompt.size(); ++position) {
    const std::uint32_t index = position / kPageTokens;
    const PageId id = holding.pages[index];
    Page& page = pages_[id];
    // These two checks keep a sequence whose pages were distrusted from adding any more.
    if (page.filled != position % kPageTokens) return;
    if (page.filled == 0) {
      const PageId parent = index > 0 ? holding.pages[index - 1] : kNoId;
      if (parent != kNoId && pages_[parent].filled != kPageTokens) return;
      page.parent = parent;
      page.next_sibling = std::exchange(first_child_of(parent), id);
    }
    page.tokens[page.filled++] = prompt[position];
  }
}

PrefixCache::Snapshot PrefixCache::place_of(const Holding& holding, std::uint32_t position) const {
  if (position == 0) return {};
  return {holding.pages[(position - 1) / kPageTokens], (position - 1) % kPageTokens + 1};
}

bool PrefixCache::is_worth_keeping(const Snapshot& place) const {
  return place.page != kNoId && pages_[place.page].filled >= place.rows &&
         std::none_of(snapshots_.begin(), snapshots_.end(), [&place](const Snapshot& other) {
           return other.page == place.page && other.rows == place.rows;
         });
}

void PrefixCache::take_snapshot(const Holding& holding, std::uint32_t position) {
  const Snapshot place = place_of(holding, position);
  if (idle_states() == 0 || !is_worth_keeping(place)) return;
  const StateId state = states_.next();
  snapshots_[state] = place;
  states_.reuse_last(state);
  queue_copy(StateAction::kCopyState, holding.state, state);
}

bool PrefixCache::can_spare_state(std::size_t kept) const {
  return idle_states() > kept || (idle_states() > 0 && snapshots_[states_.next()].page == kNoId);
}

void PrefixCache::open_journal(Holding& holding) {
  holding.journal = take_state();
}

void PrefixCache::close_journal(Holding& holding) {
  states_.release(holding.journal);
  states_.reuse_first(std::exchange(holding.journal, kNoId));
}

void PrefixCache::close(Holding& holding, std::uint32_t prefill_position) {
  if (holding.journal != kNoId) close_journal(holding);
  if (is_recurrent()) {
    states_.release(holding.state);
    if (const Snapshot place = place_of(holding, prefill_position); is_worth_keeping(place)) {
      snapshots_[holding.state] = place;
    } else {
      states_.reuse_first(holding.state);
    }
  }
  for (; !holding.pages.empty(); holding.pages.pop_back()) {
    const PageId page = holding.pages.back();
    pool_.release(page);
    if (pages_[page].filled == 0) pool_.reuse_first(page);
  }
}

void PrefixCache::distrust(const Holding& holding) {
  if (holding.pages.empty() || pages_[holding.pages.front()].filled == 0) return;
  // Its first page may be a copy of another, which may have further copies.
  const Token first = pages_[holding.pages.front()].tokens[0];
  for (PageId root = first_root_; root != kNoId;) {
    const PageId next = pages_[root].next_sibling;
    if (pages_[root].tokens[0] == first) forget_tree(root);
    root = next;
  }
}

void PrefixCache::clear() {
  while (first_root_ != kNoId) forget_tree(first_root_);
  commands_.clear();
}

void PrefixCache::drop_commands(std::size_t count) {
  commands_.erase(commands_.begin(), commands_.begin() + static_cast<std::ptrdiff_t>(count));
}

PageId& PrefixCache::first_child_of(PageId parent) {
  return parent == kNoId ? first_root_ : pages_[parent].first_child;
}

void PrefixCache::forget_leaf(PageId id) {
  Page& page = pages_[id];
  if (page.filled == 0) return;
  assert(page.first_child == kNoId);
  PageId* link = &first_child_of(page.parent);
  while (*link != id) link = &pages_[*link].next_sibling;
  *link = page.next_sibling;
  page.filled = 0;
  page.parent = page.next_sibling = kNoId;
  pool_.reuse_first(id);
  for (std::uint32_t state = 0; state < states_.size(); ++state) {
    if (snapshots_[state].page != id) continue;
    snapshots_[state] = {};
    states_.reuse_first(static_cast<StateId>(state));
  }
}

void PrefixCache::forget_tree(PageId root) {
  for (PageId page = root; pages_[root].filled > 0;) {
    while (pages_[page].first_child != kNoId) page = pages_[page].first_child;
    const PageId parent = pages_[page].parent;
    forget_leaf(page);
    page = parent;
  }
}

void PrefixCache::queue_copy(StateAction action, std::uint16_t from, std::uint16_t to) {
  // A source that was next in line for reuse already holds what is wanted.
  if (from != to) commands_.push_back({action, from, to});
}

}  // namespace diemux::engine
