// Which rows go into the next step.

#include <algorithm>

#include "daemon/engine/scheduler.h"
#include "kernels/ops/rounding.h"

namespace diemux::engine {
namespace {

using kernels::divide_up;
using kernels::kMaxSpans;
using kernels::RowKind;

// While replies stream, each of their tokens follows a chunk through the dies.
constexpr double kStreamDelayS = 0.25;
constexpr std::uint32_t kRowGranule = 32;

std::uint32_t interleaved_rows(double s_per_row) {
  const double granules = s_per_row > 0 ? kStreamDelayS / s_per_row / kRowGranule : 1;
  return static_cast<std::uint32_t>(std::clamp(granules, 1.0, 1024.0)) * kRowGranule;
}

}  // namespace

std::uint32_t Scheduler::in_flight(RowKind kind) const {
  return static_cast<std::uint32_t>(
      std::count_if(in_flight_.begin(), in_flight_.end(),
                    [kind](const Flight& flight) { return flight.kind == kind; }));
}

std::uint32_t Scheduler::streaming_count() const {
  return static_cast<std::uint32_t>(
      std::count_if(running_.begin(), running_.end(), [](const auto& sequence) {
        return !sequence->is_in_prefill() && sequence->length() > sequence->prompt_length();
      }));
}

std::uint32_t Scheduler::chunk_rows_for(std::uint32_t prompt_rows) const {
  if (settings_.lanes == 1 || settings_.chunk_costs.empty()) return settings_.capacity.step_rows;
  // Small chunks fill and drain the pipeline sooner, and large ones use the weights better.
  const auto seconds = [&](const ChunkCost& chunk) {
    return (divide_up(prompt_rows, chunk.rows) + settings_.lanes - 1) * chunk.seconds;
  };
  return std::ranges::min(settings_.chunk_costs, {}, seconds).rows;
}

// Streams are spread evenly over one step for each lane: fewer steps would leave dies idle, and
// more would read the weights more often.
void Scheduler::gather_decode_rows(Flight& flight) {
  const std::uint32_t streams = streaming_count();
  const std::uint32_t steps = settings_.lanes + (streams > settings_.lanes * kMaxSpans ? 1 : 0);
  const std::uint32_t busy = in_flight(RowKind::kDecode);
  if (streams == 0 || busy >= steps) return;

  const auto wants_row = [](const auto& sequence) {
    return !sequence->is_in_prefill() && sequence->has_row() && !sequence->awaits_mask;
  };
  // Oldest first, and before any span is made, since this can preempt the youngest.
  std::uint32_t ready = 0;
  for (std::size_t index = 0; index < running_.size(); ++index) {
    if (wants_row(running_[index]) && find_page(*running_[index])) ++ready;
  }
  const std::uint32_t count =
      std::min({kMaxSpans, divide_up(streams, steps), divide_up(ready, steps - busy)});
  std::array<Sequence*, kMaxSpans> replies{};
  for (Sequence*& longest_waiting : std::span(replies).first(count)) {
    for (const auto& sequence : running_) {
      if (wants_row(sequence) && sequence->has_page() &&
          (longest_waiting == nullptr || sequence->last_step < longest_waiting->last_step)) {
        longest_waiting = sequence.get();
      }
    }
    longest_waiting->last_step = totals_.steps + 1;
  }

  // Dies that no other request needs can work ahead in a reply.
  const bool has_prompts = std::ranges::any_of(running_, &Sequence::is_in_prefill);
  const DecodeLoad load{.lanes = has_prompts ? 1 : std::max(settings_.lanes / streams, 1U),
                        .delays_others = streams > 1};
  if (count > 0) {
    add_replies(flight, std::span(replies).first(count), load);
  } else if (load.lanes > 1) {
    run_ahead(flight, load);
  }
  if (!spans_.empty()) flight.kind = RowKind::kDecode;
}

void Scheduler::gather_prefill_rows(Flight& flight) {
  const bool others_stream = streaming_count() > 0;
  // With nobody to delay, a spare chunk keeps the first die from waiting for the host.
  if (in_flight(RowKind::kPrefill) >= settings_.lanes + (others_stream ? 0 : 1)) return;
  if (settings_.pooling.needs_whole_prompts) return gather_whole_prompts(flight);
  // Turns alternate, so that a short prompt is answered soon and a long one is never starved.
  Sequence* sequence = next_in_prefill(oldest_prompt_next_);
  if (sequence == nullptr) return;
  oldest_prompt_next_ = !oldest_prompt_next_;
  may_admit_ = true;  // A sequence may be waiting for these rows.

  std::uint32_t room = sequence->chunk_rows;
  if (others_stream) room = std::min(room, interleaved_rows(prefill_s_per_row_));
  do {
    const std::uint32_t first = sequence->position;
    std::vector<std::uint32_t>& snapshots = sequence->snapshot_positions;
    const std::uint32_t stop = snapshots.empty() ? sequence->prompt_length() : snapshots.front();
    add_span(flight, *sequence, std::min(room - flight.rows, stop - first));
    cache_.record(sequence->holding, std::span(sequence->tokens).first(sequence->position), first);
    if (!snapshots.empty() && sequence->position == stop) {
      cache_.take_snapshot(sequence->holding, stop);
      snapshots.erase(snapshots.begin());
    }
    sequence = next_in_prefill(/*oldest_first=*/false);
  } while (sequence != nullptr && flight.rows < room && spans_.size() < kMaxSpans);
}

void Scheduler::gather_whole_prompts(Flight& flight) {
  for (const auto& sequence : running_) {
    const std::uint32_t rows = sequence->prompt_length();
    const bool fits =
        spans_.size() < kMaxSpans && flight.rows + rows <= settings_.capacity.step_rows;
    if (sequence->is_in_prefill() && fits) add_span(flight, *sequence, rows);
  }
}

// The oldest prompt, or else the one with the fewest rows left, that is not yet in this step.
Sequence* Scheduler::next_in_prefill(bool oldest_first) {
  const auto rows_left = [](const Sequence& sequence) {
    return sequence.prompt_length() - sequence.position;
  };
  Sequence* best = nullptr;
  for (const auto& sequence : running_) {
    if (!sequence->is_in_prefill() || sequence->last_step > totals_.steps) continue;
    if (sequence->awaits_mask) continue;
    if (oldest_first) return sequence.get();
    if (best == nullptr || rows_left(*sequence) < rows_left(*best)) best = sequence.get();
  }
  return best;
}

// The span has the sequence's next `rows` tokens. Guesses can be added to it.
void Scheduler::add_span(Flight& flight, Sequence& sequence, std::uint32_t rows) {
  kernels::SpanInput& span = spans_.emplace_back();
  span.tokens = std::span(sequence.tokens).subspan(sequence.position, rows);
  span.position = sequence.position;
  span.state = sequence.holding.state;
  span.pages = sequence.holding.pages;
  span.sampling = sequence.request.sampling;
  span.follows = sequence.die_drafter.has_value();
  if (sequence.is_in_prefill()) sequence.settled += rows;
  sequence.position += rows;
  sequence.last_step = totals_.steps + 1;
  ++sequence.steps_in_flight;
  flight.rows += rows;
  // Earlier rows are prompt, or a reply that is being replayed.
  if (sequence.has_row()) {
    span.next_token = sequence.tokens[sequence.position];
  } else if (!settings_.pooling.pool) {
    filters_.add_output(span, {sequence.adjustments.list(), sequence.mask});
  }
  flight.output_count += span.output_count;
  flight.passengers[flight.span_count++] = {sequence.ticket, sequence.attempt, span.output_count,
                                            rows, !sequence.has_row()};
}

}  // namespace diemux::engine
