#pragma once

// Decides what each step of one model holds. It touches no die and reads no clock: its caller
// submits the steps, in order, and reports their results, in the same order.

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/engine/draft_policy.h"
#include "daemon/engine/fair_queue.h"
#include "daemon/engine/filter_copies.h"
#include "daemon/engine/job.h"
#include "daemon/engine/prefix_cache.h"
#include "daemon/engine/sequence.h"
#include "kernels/ops/ring.h"

namespace diemux::engine {

// A size that a prompt's chunks may have, and how long the slowest die takes over one.
struct ChunkCost {
  std::uint32_t rows;
  double seconds;
};

// Nothing is guessed unless there is a drafter.
struct Speculation {
  // Makes one for a reply, from its known tokens and its greatest length.
  std::function<std::unique_ptr<Drafter>(std::span<const Token>, std::uint32_t)> host_drafter;
  bool has_die_drafter = false;
  std::uint32_t fixed_tokens = 0;  // With 0, chances and costs decide.
  DecodeCosts costs;
};

// For a model that returns its rows, and draws no token.
struct Pooling {
  std::function<std::vector<float>(std::span<const float>)> pool;  // The rows that end a prompt.
  bool needs_whole_prompts = false;  // Each in one span, with none of it from the cache.
};

struct SchedulerSettings {
  kernels::Capacity capacity;
  std::uint32_t vocabulary = 0;
  std::uint32_t lanes = 1;  // How many dies can compute at once: 1 without overlap.
  std::uint32_t depth = 1;  // The most steps in flight.
  std::uint32_t max_running = 32;
  std::uint32_t max_waiting = 64;
  std::vector<ChunkCost> chunk_costs;  // Without any, chunks are as large as a step allows.
  Speculation speculation;
  Pooling pooling;
};

// Valid until the scheduler is next called.
struct Step {
  kernels::RowKind kind;
  std::span<const kernels::SpanInput> spans;
  std::span<const kernels::StateCommand> commands;
};

struct SchedulerCounts {
  std::uint32_t running = 0;
  std::uint32_t waiting = 0;
  std::uint32_t longest = 0;  // The tokens of the longest request.
  std::uint32_t pages = 0;
  std::uint32_t pages_held = 0;
  // Totals since the start.
  std::uint64_t prefill_rows = 0;
  std::uint64_t decode_rows = 0;
  std::uint64_t steps = 0;
  std::uint64_t preemptions = 0;
  std::uint64_t faults = 0;       // Lost pipelines and damaged steps.
  std::uint64_t resumptions = 0;  // Of running requests, after a fault or a pause.
  DraftCounts drafts;
};

class Scheduler {
 public:
  // A request that has been running at this many faults may be their cause, and fails.
  static constexpr std::uint32_t kMaxFaults = 3;

  Scheduler(const SchedulerSettings& settings, Observer& observer);

  // False if the queue is full; the observer then hears nothing. Throws std::invalid_argument for
  // a request that no step could carry.
  [[nodiscard]] bool submit(Job request);
  // Does nothing if the request has ended.
  void cancel(RequestId id);

  // Call until it gives nothing, after any other call. A decode step allocates nothing, here or in
  // finish_step(), unless a request is admitted, preempted or ended.
  std::optional<Step> next_step(double now_s);
  // These three report on the oldest step in flight. After a failed one, the running requests
  // compute their tokens again.
  void finish_step(std::span<const kernels::Prediction> predictions, double now_s);
  void finish_step(std::span<const float> rows);
  void fail_step(std::string_view reason);

  // Forgets the steps in flight and all that the dies held. The running requests go back to the
  // head of the queue, and none leaves it before resume(). `fault` is the cause, if it is one.
  void pause(const std::optional<std::string>& fault);
  // The capacity may differ from the last. A request that outgrows it ends.
  void resume(const SchedulerSettings& settings);
  void fail_all(std::string_view reason);

  std::size_t steps_in_flight() const { return in_flight_.size(); }
  SchedulerCounts counts() const;
  DraftCounts draft_counts() const { return totals_.drafts; }

 private:
  // A span of a step in flight.
  struct Passenger {
    std::uint64_t ticket = 0;
    std::uint32_t attempt = 0;
    std::uint32_t output_count = 0;
    std::uint32_t rows = 0;
    bool ends_prompt = false;
  };
  struct Flight {
    kernels::RowKind kind = kernels::RowKind::kPrefill;
    double start_s = 0;
    std::uint32_t rows = 0;
    std::uint32_t output_count = 0;
    std::uint32_t span_count = 0;
    std::uint32_t draft_passes = 0;
    std::array<Passenger, kernels::kMaxSpans> passengers{};
    bool is_void = false;  // It followed a step that failed.
  };
  using Guesses = std::array<Guess, kMaxGuesses>;

  // admission.cpp
  void admit();
  bool follows_leader(const Sequence& sequence, const Match& match);
  bool has_pages_for(const Sequence& sequence, const Match& match) const;
  void start(std::unique_ptr<Sequence> sequence, const Match& match);
  bool find_page(Sequence& sequence);
  std::unique_ptr<Sequence> evict(const Sequence& sequence);

  // batching.cpp
  std::uint32_t in_flight(kernels::RowKind kind) const;
  std::uint32_t streaming_count() const;
  std::uint32_t chunk_rows_for(std::uint32_t prompt_rows) const;
  void gather_decode_rows(Flight& flight);
  void gather_prefill_rows(Flight& flight);
  void gather_whole_prompts(Flight& flight);
  Sequence* next_in_prefill(bool oldest_first);
  void add_span(Flight& flight, Sequence& sequence, std::uint32_t rows);

  // guessing.cpp
  void begin_drafting(Sequence& sequence);
  void add_replies(Flight& flight, std::span<Sequence* const> replies, DecodeLoad load);
  void run_ahead(Flight& flight, DecodeLoad load);
  std::uint32_t room_to_guess(const Sequence& sequence) const;
  bool make_room(Sequence& sequence, std::uint32_t rows);
  std::span<const Guess> best_guesses(const Sequence& sequence, DecodeLoad& load,
                                      Guesses& guesses) const;
  bool open_guess(Sequence& sequence, Guess guess);
  void add_guesses(Flight& flight, Sequence& sequence, std::span<const Guess> guesses);
  void add_passes(Flight& flight, std::span<Sequence* const> replies, const DecodeLoad& load);
  void weigh_following(Sequence& sequence, const DraftPolicy& policy) const;
  void settle(Sequence& sequence, kernels::SpanInput& span);
  DraftPolicy policy_for(const DecodeLoad& load) const;

  // scheduler.cpp
  void adopt(const SchedulerSettings& settings);
  Sequence* find_running(std::uint64_t ticket);
  void take_drafts(Sequence& sequence, std::span<const kernels::Prediction> drafts,
                   std::size_t stride) const;
  void take_prediction(Sequence& sequence, const kernels::Prediction& prediction);
  void take_rows(Sequence& sequence, std::span<const float> rows);
  void collect_masks();
  void update_mask(Sequence& sequence, std::optional<Token> accepted);
  void end(const Sequence& sequence, Outcome outcome, std::string_view reason = {});

  // recovery.cpp
  void requeue_running(const std::optional<std::string>& fault);

  SchedulerSettings settings_;
  Observer& observer_;
  PrefixCache cache_;
  FairQueue queue_;
  std::vector<std::unique_ptr<Sequence>> running_;  // In order of admission.
  std::vector<Flight> in_flight_;                   // Oldest first.
  std::vector<kernels::SpanInput> spans_;           // Of the latest step, like commands_.
  std::vector<kernels::StateCommand> commands_;
  FilterCopies filters_;
  Acceptance die_acceptance_;
  bool is_paused_ = false;
  bool may_admit_ = false;  // Something has changed since admission last stopped.
  bool oldest_prompt_next_ = true;
  std::uint64_t last_ticket_ = 0;
  double prefill_s_per_row_ = 0;  // Through all the dies, waiting included. 0 until measured.
  SchedulerCounts totals_;
};

}  // namespace diemux::engine
