#include "daemon/engine/engine.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "daemon/engine/drive.h"

namespace diemux::engine {
namespace {

constexpr std::size_t kReservedEvents = 1024;

Event end_of(RequestId id, Outcome outcome, std::string_view reason) {
  return {.kind = Event::Kind::kEnd, .id = id, .outcome = outcome, .reason = std::string(reason)};
}

}  // namespace

Engine::Engine(std::function<void()> on_news) : on_news_(std::move(on_news)) {
  unreported_.reserve(kReservedEvents);
  events_.reserve(kReservedEvents);
}

std::optional<rig::Failure> Engine::run(const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [pipeline = pipeline_] { pipeline->wake(); });
  while (!stop.stop_requested()) {
    if (std::optional<rig::Failure> failure = turn()) return failure;
  }
  pause();
  return std::nullopt;
}

void Engine::resume(pipeline::Pipeline& pipeline, const SchedulerSettings& settings) {
  const std::lock_guard lock(mutex_);
  if (scheduler_) {
    scheduler_->resume(settings);
  } else {
    scheduler_.emplace(settings, static_cast<Observer&>(*this));
  }
  set_pipeline(&pipeline);
  report();
}

std::optional<rig::Failure> Engine::turn() {
  try {
    std::unique_lock lock(mutex_);
    is_pinged_ = false;
    Orders orders = take_orders();
    lock.unlock();
    obey(std::move(orders));
    lock.lock();
    report();
    lock.unlock();
    drive(scheduler_.value(), *pipeline_);
    return std::nullopt;
  } catch (const std::exception& error) {
    pause(error.what());
    return rig::Failure::of(error);
  }
}

void Engine::pause(const std::optional<std::string>& fault) {
  const std::lock_guard lock(mutex_);
  scheduler_.value().pause(fault);
  set_pipeline(nullptr);
  is_pinged_ = false;
  pass_on_orders();
}

void Engine::set_pipeline(pipeline::Pipeline* pipeline) {
  const std::lock_guard lock(wake_mutex_);
  pipeline_ = pipeline;
}

void Engine::wake() {
  const std::lock_guard lock(wake_mutex_);
  if (pipeline_ != nullptr) pipeline_->wake();
}

void Engine::submit(Job request) {
  if (request.constraint) request.constraint->on_ready([this] { wake(); });
  const std::lock_guard lock(mutex_);
  orders_.arrivals.push_back(std::move(request));
  pass_on_orders();
}

void Engine::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  orders_.cancellations.push_back(id);
  pass_on_orders();
}

void Engine::close(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (orders_.closure) return;
  orders_.closure = reason;
  pass_on_orders();
}

bool Engine::ping() {
  const std::lock_guard lock(mutex_);
  if (pipeline_ == nullptr) return true;
  pipeline_->wake();
  return !std::exchange(is_pinged_, true);
}

void Engine::take_events(std::vector<Event>& events) {
  events.clear();
  events.reserve(kReservedEvents);
  const std::lock_guard lock(mutex_);
  events.swap(events_);
}

SchedulerCounts Engine::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

// Like the next and report(), this needs the mutex. Between runs the caller does the work, so that
// a request is queued, refused or cancelled at once however long the dies take.
void Engine::pass_on_orders() {
  if (pipeline_ != nullptr) return pipeline_->wake();
  if (!scheduler_ && !orders_.closure) return;
  obey(take_orders());
  report();
}

Engine::Orders Engine::take_orders() {
  return std::exchange(orders_, {.closure = orders_.closure});
}

void Engine::obey(Orders orders) {
  if (orders.closure) {
    if (scheduler_) scheduler_->fail_all(*orders.closure);
    for (const Job& request : orders.arrivals)
      on_end(request.id, Outcome::kFailed, *orders.closure);
    return;
  }
  // Before the arrivals, so that a retry finds the place and the work that its first try left;
  // and after them, for requests that were withdrawn at once.
  for (const RequestId id : orders.cancellations) scheduler_.value().cancel(id);
  for (Job& request : orders.arrivals) accept(std::move(request));
  for (const RequestId id : orders.cancellations) scheduler_.value().cancel(id);
}

void Engine::accept(Job request) {
  const RequestId id = request.id;
  try {
    const bool is_accepted = scheduler_.value().submit(std::move(request));
    unreported_.push_back(
        {.kind = is_accepted ? Event::Kind::kAccepted : Event::Kind::kQueueFull, .id = id});
  } catch (const std::invalid_argument& error) {
    on_end(id, Outcome::kFailed, error.what());
  }
}

// Events and counts go out together, so that a client who has its answer sees it counted.
void Engine::report() {
  if (scheduler_) counts_ = scheduler_->counts();
  const bool is_first_news = events_.empty() && !unreported_.empty();
  std::move(unreported_.begin(), unreported_.end(), std::back_inserter(events_));
  unreported_.clear();
  if (is_first_news) on_news_();
}

void Engine::on_start(RequestId id, std::uint32_t cached_tokens) {
  unreported_.push_back({.kind = Event::Kind::kStart, .id = id, .cached_tokens = cached_tokens});
}

void Engine::on_token(RequestId id, const kernels::Prediction& prediction, DraftCounts drafts) {
  unreported_.push_back(
      {.kind = Event::Kind::kToken, .id = id, .prediction = prediction, .drafts = drafts});
}

void Engine::on_pooled(RequestId id, std::span<const float> values) {
  unreported_.push_back(
      {.kind = Event::Kind::kPooled, .id = id, .values = {values.begin(), values.end()}});
}

void Engine::on_end(RequestId id, Outcome outcome, std::string_view reason) {
  unreported_.push_back(end_of(id, outcome, reason));
}

}  // namespace diemux::engine
