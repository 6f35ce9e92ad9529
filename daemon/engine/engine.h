#pragma once

// Keeps a model's requests, and runs them on one pipeline after another. The thread that runs it
// waits for no client: what it has to report piles up until it is taken.

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "daemon/engine/scheduler.h"
#include "daemon/pipeline/pipeline.h"
#include "daemon/rig/die_failure.h"

namespace diemux::engine {

// A request gets kQueueFull or kEnd, and nothing else; or kAccepted, which kStart can precede,
// then kStart, kToken or kPooled, and kEnd as the Observer describes.
struct Event {
  enum class Kind { kQueueFull, kAccepted, kStart, kToken, kPooled, kEnd };

  Kind kind;
  RequestId id;
  std::uint32_t cached_tokens = 0;        // kStart
  kernels::Prediction prediction{};       // kToken
  DraftCounts drafts;                     // kToken: of the reply so far
  Outcome outcome = Outcome::kCancelled;  // kEnd
  std::string reason;                     // kEnd
  std::vector<float> values;              // kPooled
};

class Engine : private Observer {
 public:
  // `on_news` says that there are events to take. Any thread may call it, and it must not block.
  explicit Engine(std::function<void()> on_news);

  // These four are for one thread. The requests go on where they were, on another pipeline.
  void resume(pipeline::Pipeline& pipeline, const SchedulerSettings& settings);
  // Runs them until `stop`, or returns why the pipeline failed. Either way they are then paused,
  // and the pipeline is not used again.
  std::optional<rig::Failure> run(const std::stop_token& stop);
  // The parts of run(), for a simulation that may not block. A turn that fails pauses by itself.
  std::optional<rig::Failure> turn();
  void pause() { pause(std::nullopt); }

  // The rest is for any thread.
  void submit(Job request);
  void cancel(RequestId id);
  // Fails every request, now and later.
  void close(const std::string& reason);
  // False if a run has not come round since the last ping.
  bool ping();

  // Exchanges buffers, so that a caller who keeps passing the same one causes no allocation.
  void take_events(std::vector<Event>& events);
  // At least as new as every event that has been taken.
  SchedulerCounts counts() const;

 private:
  struct Orders {
    std::vector<Job> arrivals;
    std::vector<RequestId> cancellations;
    std::optional<std::string> closure;  // Stays, once it is given.
  };

  void pause(const std::optional<std::string>& fault);
  void set_pipeline(pipeline::Pipeline* pipeline);
  void wake();
  void pass_on_orders();
  Orders take_orders();
  void obey(Orders orders);
  void accept(Job request);
  void report();

  void on_start(RequestId id, std::uint32_t cached_tokens) override;
  void on_token(RequestId id, const kernels::Prediction& prediction, DraftCounts drafts) override;
  void on_pooled(RequestId id, std::span<const float> values) override;
  void on_end(RequestId id, Outcome outcome, std::string_view reason) override;

  std::function<void()> on_news_;
  // Constraints wake the pipeline under a mutex of its own, since they may be destroyed under the
  // other. Changing the pointer takes both.
  std::mutex wake_mutex_;
  pipeline::Pipeline* pipeline_ = nullptr;
  // While there is a pipeline, these two are its thread's. Otherwise the mutex guards them.
  std::optional<Scheduler> scheduler_;  // From the first run on.
  std::vector<Event> unreported_;

  mutable std::mutex mutex_;  // Guards the rest.
  Orders orders_;
  bool is_pinged_ = false;
  std::vector<Event> events_;
  SchedulerCounts counts_;
};

}  // namespace diemux::engine
