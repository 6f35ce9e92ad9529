#pragma once

// One model in the daemon. A thread of its own does the tasks that its Lifecycle sets.

#include <condition_variable>
#include <cstdint>
#include <ctime>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "daemon/engine/engine.h"
#include "daemon/pipeline/die_pipeline.h"
#include "daemon/service/card.h"
#include "daemon/service/keeper.h"
#include "daemon/service/language.h"
#include "daemon/service/lifecycle.h"
#include "daemon/service/listeners.h"
#include "daemon/service/reading_meter.h"
#include "daemon/service/usage.h"

namespace diemux::service {

struct ModelStatus {
  ModelState state = ModelState::kLoading;
  std::string failure;     // Also what it is recovering from.
  hub::Progress progress;  // While it loads.
  Estimate load_estimate;  // Of that activity.
  split::Plan plan;        // Has placements only while the model has dies.
  std::uint32_t vocabulary = 0;
  Description description;
  kernels::Sampling sampling;  // For the fields that a request leaves out.
  engine::SchedulerCounts counts;
  std::vector<pipeline::DieCounters> dies;  // One for each die, while it is ready.
  bool has_served = false;
};

// What a fleet's models share.
struct Commons {
  launch::Session& session;
  const config::Config config;
  std::mutex mutex;  // Guards the residency, and every model's lifecycle and status.
  std::condition_variable changed;
  Residency residency;
  std::uint64_t told_version = 0;  // The last of the residency for which `changed` was notified.
};

// Why a model is loaded.
enum class Occasion { kStart, kOperator, kRequest };

class ServedModel {
 public:
  using Listener = Listeners::Listener;

  // The caller holds the commons' mutex. `kept` is on its dies already, from an earlier server.
  ServedModel(config::Model settings, std::shared_ptr<Commons> commons, Occasion occasion,
              std::optional<pipeline::KeptModel> kept);

  // For any thread.
  const config::Model& settings() const { return settings_; }
  std::time_t created() const { return created_; }
  ModelStatus status() const;
  // Whether the dies are free again, for good.
  bool is_over() const;
  // Whether it has failed only because another file has been copied over its own.
  bool was_overwritten() const;
  // Cancels loading, or fails the model's requests with `reason`; then frees its dies.
  void unload(const std::string& reason);
  // If the model is on a die that it may not use, or that another needs, it moves.
  void heed_residency();
  // The caller holds the commons' mutex, so that it can see all models at one moment.
  Sighting sighting() const { return lifecycle_.sighting(wanted_dies_); }
  // It fails, unless it finds room at once.
  void stop_waiting_for_room();
  // False if its engine has not come round since the last ping.
  bool ping() { return engine_.ping(); }

  // For any thread, once the status says that the model has served.
  const Language& language() const { return *language_; }
  engine::RequestId submit(engine::Job request, Listener listener);
  void cancel(engine::RequestId id) { engine_.cancel(id); }

  // For the event loop's thread.
  void poll();
  // Up to date.
  const ReadingMeter& reading();
  void begin_reading(engine::RequestId id, std::uint32_t rows);
  void end_reading(engine::RequestId id) { reading_.end(id); }
  // Waits until the model is over. Must come before its destruction.
  void join();
  Usage usage;

 private:
  // Each is called without the mutex.
  void live();
  Task await_task();
  void perform(const Task& task);
  void open();
  void plan(const Task& task);
  void load();
  void serve();
  void fail(const rig::Failure& failure);
  hub::OnProgress progress_reporter();

  // These need it.
  void begin(const Task& task);
  void note_long_requests();
  split::Plan current_plan() const;

  config::Model settings_;
  std::shared_ptr<Commons> commons_;
  std::time_t created_ = std::time(nullptr);
  Keeper keeper_{commons_->session, settings_};
  std::unique_ptr<const Language> language_;
  engine::Engine engine_;
  Listeners listeners_;
  ReadingMeter reading_;
  bool may_download_;

  // The commons' mutex guards these.
  Lifecycle lifecycle_;
  std::stop_source break_off_;  // Of the task under way.
  ModelStatus status_;          // What the lifecycle and the engine do not know.
  split::Plan next_plan_;
  std::optional<pipeline::DiePipeline> pipeline_;
  DieSet wanted_dies_;
  bool was_overwritten_ = false;

  std::thread thread_;
};

}  // namespace diemux::service
