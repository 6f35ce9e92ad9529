#include "daemon/engine/scheduler.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace diemux::engine {
namespace {

using kernels::RowKind;

// A shorter step's time is mostly that of reading the weights.
constexpr std::uint32_t kLeastTimedRows = 16;

constexpr std::string_view kNotFinite =
    "the model computed NaN or infinity. Try again; if it recurs, check the model file and run "
    "`diemux selftest`";

void check(const Job& request, const SchedulerSettings& settings) {
  const auto require = [](bool holds, const char* problem) {
    if (!holds) throw std::invalid_argument(problem);
  };
  require(!request.prompt.empty(), "the prompt is empty");
  require(request.prompt.size() <= settings.capacity.context, "the prompt exceeds the context");
  require(request.max_tokens > 0, "no tokens were asked for");
  require(request.biases.size() <= kMaxBiases, "there are too many logit biases");
  require(request.sampling.top_logprobs <= kernels::kMaxTopLogprobs, "too many top logprobs");
  for (const Token token : request.prompt) {
    require(token < settings.vocabulary, "the prompt has a token outside the vocabulary");
  }
  for (const LogitBias& bias : request.biases) {
    require(bias.token < settings.vocabulary, "a logit bias is for a token outside the vocabulary");
  }
}

}  // namespace

Scheduler::Scheduler(const SchedulerSettings& settings, Observer& observer)
    : observer_(observer), cache_(settings.capacity), queue_(settings.max_waiting) {
  adopt(settings);
  spans_.reserve(kernels::kMaxSpans);
  commands_.reserve(kernels::kMaxStateCommands);
}

void Scheduler::adopt(const SchedulerSettings& settings) {
  settings_ = settings;
  settings_.lanes = std::min(settings.lanes, settings.depth);
  in_flight_.reserve(settings.depth);
  filters_.reserve(settings.vocabulary);
}

bool Scheduler::submit(Job request) {
  check(request, settings_);
  if (!queue_.has_room_for(request.client)) return false;
  queue_.push(std::make_unique<Sequence>(std::move(request), settings_.capacity.context));
  may_admit_ = true;
  admit();
  return true;
}

void Scheduler::cancel(RequestId id) {
  const auto found = std::find_if(running_.begin(), running_.end(),
                                  [id](const auto& other) { return other->request.id == id; });
  if (found != running_.end()) {
    end(**found, Outcome::kCancelled);
  } else if (queue_.remove(id)) {
    may_admit_ = true;
    observer_.on_end(id, Outcome::kCancelled, {});
  }
  admit();
}

std::optional<Step> Scheduler::next_step(double now_s) {
  collect_masks();
  admit();
  if (in_flight_.size() == settings_.depth) return std::nullopt;
  const auto pending = cache_.pending_commands();
  const bool is_backlog = pending.size() > kernels::kMaxStateCommands;
  const auto taken = is_backlog ? pending.first(kernels::kMaxStateCommands) : pending;
  // Gathering rows can queue further commands, which belong after those rows.
  commands_.assign(taken.begin(), taken.end());
  spans_.clear();
  filters_.clear();

  Flight flight{.start_s = now_s};
  if (!is_backlog) {
    gather_decode_rows(flight);
    if (spans_.empty()) gather_prefill_rows(flight);
    if (spans_.empty()) return std::nullopt;
  }
  cache_.drop_commands(commands_.size());
  in_flight_.push_back(flight);
  ++totals_.steps;
  (flight.kind == RowKind::kDecode ? totals_.decode_rows : totals_.prefill_rows) += flight.rows;
  return Step{flight.kind, spans_, commands_};
}

void Scheduler::finish_step(std::span<const kernels::Prediction> predictions, double now_s) {
  assert(!in_flight_.empty());
  const Flight flight = in_flight_.front();
  if (predictions.size() != flight.output_count + flight.draft_passes * flight.span_count) {
    return fail_step("a step came back with the wrong number of predictions");
  }
  in_flight_.erase(in_flight_.begin());
  if (flight.kind == RowKind::kPrefill && flight.rows >= kLeastTimedRows) {
    const double measured = (now_s - flight.start_s) / flight.rows;
    prefill_s_per_row_ = prefill_s_per_row_ > 0 ? (prefill_s_per_row_ + measured) / 2 : measured;
  }
  const auto drafts = predictions.subspan(flight.output_count);
  for (std::uint32_t index = 0; index < flight.span_count; ++index) {
    const Passenger& passenger = flight.passengers[index];
    const auto outputs = predictions.first(passenger.output_count);
    predictions = predictions.subspan(outputs.size());
    Sequence* sequence = find_running(passenger.ticket);
    if (sequence == nullptr) continue;
    --sequence->steps_in_flight;
    if (sequence->attempt != passenger.attempt) continue;
    for (const kernels::Prediction& prediction : outputs) {
      take_prediction(*sequence, prediction);
      sequence = find_running(passenger.ticket);
      if (sequence == nullptr || sequence->attempt != passenger.attempt) break;
    }
    if (sequence != nullptr && !drafts.empty()) {
      take_drafts(*sequence, drafts.subspan(index), flight.span_count);
    }
  }
}

void Scheduler::finish_step(std::span<const float> rows) {
  assert(!in_flight_.empty());
  const Flight flight = in_flight_.front();
  in_flight_.erase(in_flight_.begin());
  const std::size_t width = rows.size() / flight.rows;
  for (const Passenger& passenger : std::span(flight.passengers).first(flight.span_count)) {
    const auto own = rows.first(passenger.rows * width);
    rows = rows.subspan(own.size());
    Sequence* sequence = find_running(passenger.ticket);
    if (sequence != nullptr && passenger.ends_prompt) take_rows(*sequence, own);
  }
}

void Scheduler::take_rows(Sequence& sequence, std::span<const float> rows) {
  const std::vector<float> values = settings_.pooling.pool(rows);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    cache_.distrust(sequence.holding);
    return end(sequence, Outcome::kFailed, kNotFinite);
  }
  observer_.on_pooled(sequence.request.id, values);
  end(sequence, Outcome::kLength);
}

Sequence* Scheduler::find_running(std::uint64_t ticket) {
  const auto found = std::ranges::find(running_, ticket, &Sequence::ticket);
  return found == running_.end() ? nullptr : found->get();
}

SchedulerCounts Scheduler::counts() const {
  SchedulerCounts counts = totals_;
  counts.running = static_cast<std::uint32_t>(running_.size());
  counts.waiting = static_cast<std::uint32_t>(queue_.size());
  for (std::size_t index = 0; index < queue_.size(); ++index) {
    counts.longest = std::max(counts.longest, queue_[index].length());
  }
  for (const auto& sequence : running_)
    counts.longest = std::max(counts.longest, sequence->length());
  counts.pages = cache_.page_count();
  counts.pages_held = cache_.page_count() - cache_.idle_pages();
  return counts;
}

void Scheduler::take_prediction(Sequence& sequence, const kernels::Prediction& prediction) {
  const Token token = prediction.chosen.token;
  if (prediction.status == kernels::PredictionStatus::kNoToken) {
    return end(sequence, Outcome::kFailed, "the required format allows no further token");
  }
  if (prediction.status != kernels::PredictionStatus::kOk || token >= settings_.vocabulary) {
    cache_.distrust(sequence.holding);
    return end(sequence, Outcome::kFailed, kNotFinite);
  }
  const bool was_guessed = !sequence.chances.empty() && sequence.tokens[sequence.length()] == token;
  if (was_guessed) {
    sequence.chances.erase(sequence.chances.begin());
    ++sequence.drafts.accepted;
    ++totals_.drafts.accepted;
  } else {
    sequence.drop_guesses();
    sequence.tokens.push_back(token);
    sequence.adjustments.advance(sequence.tokens);
  }
  observer_.on_token(sequence.request.id, prediction, sequence.drafts);
  if (sequence.is_stop_token(token)) return end(sequence, Outcome::kStopToken);
  if (sequence.length() == sequence.max_length) return end(sequence, Outcome::kLength);
  const auto known = std::span(sequence.tokens).first(sequence.length());
  if (sequence.host_drafter) sequence.host_drafter->learn(known);
  if (sequence.die_drafter) sequence.die_drafter->learn(known);
  if (!was_guessed) update_mask(sequence, token);
}

// `drafts` starts with the sequence's first, and has its next every `stride`.
void Scheduler::take_drafts(Sequence& sequence, std::span<const kernels::Prediction> drafts,
                            std::size_t stride) const {
  // With a guess still open, a later step is already going on from elsewhere.
  if (!sequence.die_drafter || !sequence.chances.empty()) return;
  std::array<Token, kernels::kMaxDrafts> tokens{};
  std::size_t count = 0;
  for (std::size_t i = 0; i < drafts.size(); i += stride) {
    const Token token = drafts[i].chosen.token;
    if (drafts[i].status != kernels::PredictionStatus::kOk || token >= settings_.vocabulary) break;
    tokens.at(count++) = token;
  }
  sequence.die_drafter->receive(sequence.length(), std::span(tokens).first(count));
}

void Scheduler::collect_masks() {
  // Backwards, since a failure removes its sequence.
  for (std::size_t index = running_.size(); index-- > 0;) {
    if (running_[index]->awaits_mask) update_mask(*running_[index], std::nullopt);
  }
}

void Scheduler::update_mask(Sequence& sequence, std::optional<Token> accepted) {
  try {
    sequence.update_mask(accepted);
  } catch (const std::exception& error) {
    end(sequence, Outcome::kFailed, error.what());
  }
}

void Scheduler::end(const Sequence& sequence, Outcome outcome, std::string_view reason) {
  observer_.on_end(evict(sequence)->request.id, outcome, reason);
}

}  // namespace diemux::engine
