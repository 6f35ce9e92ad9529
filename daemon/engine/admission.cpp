// Which sequences hold room on the dies.
//
// Most clients set no limit on the reply, so reserving for the worst case would leave room for one
// of them. A sequence is admitted with room for a short reply instead, and grows page by page. If
// the pages run out, the youngest sequence goes back to the queue, and later replays its tokens.
// The oldest can always finish, because the pool holds a whole context.

#include <algorithm>
#include <utility>

#include "daemon/engine/scheduler.h"

namespace diemux::engine {
namespace {

constexpr std::uint32_t kReplyHeadroomTokens = 512;
// A sequence waits for another one's prefill if that saves it this many rows.
constexpr std::uint32_t kRowsWorthWaitingFor = 128;
constexpr std::uint32_t kMaxSnapshotsPerPrompt = 6;

// The last token of a reply takes no row.
std::uint32_t pages_with_headroom(const Sequence& sequence) {
  return pages_for(std::min(sequence.max_length - 1, sequence.length() + kReplyHeadroomTokens));
}

}  // namespace

void Scheduler::admit() {
  if (is_paused_ || !std::exchange(may_admit_, false)) return;
  for (std::size_t index = 0; index < queue_.size();) {
    if (running_.size() == settings_.max_running) return;
    if (cache_.is_recurrent() && cache_.idle_states() == 0) return;
    const Sequence& sequence = queue_[index];
    const Match match = cache_.find(sequence.cacheable());
    if (follows_leader(sequence, match)) {
      ++index;
    } else if (has_pages_for(sequence, match)) {
      start(queue_.serve(index), match);
    } else {
      // Letting smaller requests pass could keep this one waiting for ever.
      return;
    }
  }
}

bool Scheduler::follows_leader(const Sequence& sequence, const Match& match) {
  if (settings_.pooling.needs_whole_prompts) return false;
  for (const auto& leader : running_) {
    if (!leader->is_in_prefill()) continue;
    const std::uint32_t common = common_prefix(sequence.cacheable(), leader->request.prompt);
    if (common <= leader->position || common < match.position + kRowsWorthWaitingFor) continue;
    if (cache_.is_recurrent()) {
      std::vector<std::uint32_t>& positions = leader->snapshot_positions;
      const auto place = std::lower_bound(positions.begin(), positions.end(), common);
      if (place == positions.end() || *place != common) positions.insert(place, common);
    }
    return true;
  }
  return false;
}

bool Scheduler::has_pages_for(const Sequence& sequence, const Match& match) const {
  std::uint32_t wanted = cache_.pages_to_open(match, sequence.length()) +
                         pages_with_headroom(sequence) - pages_for(sequence.length());
  for (const auto& other : running_) {
    wanted += pages_with_headroom(*other) - static_cast<std::uint32_t>(other->holding.pages.size());
  }
  return wanted <= cache_.idle_pages();
}

void Scheduler::start(std::unique_ptr<Sequence> admitted, const Match& match) {
  Sequence& sequence = *running_.emplace_back(std::move(admitted));
  // Allocated and touched now, to keep both costs off the token path.
  const std::uint32_t length = sequence.length();
  sequence.tokens.resize(sequence.max_length);
  sequence.tokens.resize(length);
  sequence.holding.pages.reserve(pages_for(sequence.max_length));

  cache_.open(sequence.holding, match, sequence.tokens);
  sequence.ticket = ++last_ticket_;
  sequence.position = sequence.settled = match.position;
  sequence.steps_in_flight = 0;
  begin_drafting(sequence);
  sequence.chunk_rows = chunk_rows_for(sequence.prompt_length() - match.position);
  if (cache_.is_recurrent()) {
    // Half of the spare states at most, so that one prompt does not displace all others.
    const std::uint32_t budget = std::clamp(cache_.idle_states() / 2, 1U, kMaxSnapshotsPerPrompt);
    sequence.snapshot_positions = plan_snapshots(sequence.request, match, budget);
  }
  const bool is_new = !std::exchange(sequence.has_started, true);
  if (is_new) observer_.on_start(sequence.request.id, match.position);
  if (is_new || sequence.dropped_guesses > 0 || sequence.awaits_mask) {
    update_mask(sequence, std::nullopt);
  }
}

// False for a sequence that must wait until an older one ends.
bool Scheduler::find_page(Sequence& sequence) {
  if (sequence.has_page()) return true;
  while (cache_.idle_pages() == 0) {
    if (running_.back().get() == &sequence) return false;
    queue_.push_front(evict(*running_.back()));
    ++totals_.preemptions;
  }
  cache_.add_page(sequence.holding);
  return true;
}

std::unique_ptr<Sequence> Scheduler::evict(const Sequence& sequence) {
  const auto place = std::find_if(running_.begin(), running_.end(),
                                  [&](const auto& other) { return other.get() == &sequence; });
  std::unique_ptr<Sequence> evicted = std::move(*place);
  running_.erase(place);
  evicted->drop_guesses();
  cache_.close(evicted->holding, evicted->is_in_prefill() ? evicted->position : 0);
  may_admit_ = true;
  return evicted;
}

}  // namespace diemux::engine
