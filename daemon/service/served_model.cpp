#include "daemon/service/served_model.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "model/arch/recommended_sampling.h"

namespace diemux::service {
namespace {

using protocol::Clock;

// Thrown through a load or a download to end it.
struct BrokenOff : std::runtime_error {
  BrokenOff() : std::runtime_error("loading was cancelled") {}
};

Estimate estimate(const hub::Progress& first, const hub::Progress& now, double seconds) {
  if (now.total_bytes == 0) return {};
  const auto done = static_cast<double>(now.done_bytes);
  const auto total = static_cast<double>(now.total_bytes);
  if (now.done_bytes <= first.done_bytes) return {done / total};
  return {done / total, seconds * (total - done) / (done - static_cast<double>(first.done_bytes))};
}

}  // namespace

ServedModel::ServedModel(config::Model settings, std::shared_ptr<Commons> commons,
                         Occasion occasion, std::optional<pipeline::KeptModel> kept)
    : settings_(std::move(settings)),
      commons_(std::move(commons)),
      engine_([&rig = commons_->session.rig()] { rig.doorbell().ring(); }),
      may_download_(occasion != Occasion::kRequest),
      lifecycle_(
          commons_->residency,
          {.recovery_timeout = std::chrono::seconds(commons_->config.rig.recovery_timeout_s),
           .queues = occasion == Occasion::kStart,
           .is_inherited = occasion == Occasion::kStart && commons_->session.rig().restarts() > 0,
           .waits_for_room = occasion != Occasion::kOperator}) {
  if (kept) {
    status_.plan = kept->plan;
    lifecycle_.set_guest(status_.plan.is_guest());
    lifecycle_.inherit(keeper_.berths_of(status_.plan), keeper_.inherit(std::move(*kept)),
                       status_.plan.frugal_context > 0);
  }
  thread_ = std::thread([this] { live(); });
}

void ServedModel::join() {
  if (thread_.joinable()) thread_.join();
}

ModelStatus ServedModel::status() const {
  const std::lock_guard lock(commons_->mutex);
  ModelStatus status = status_;
  status.state = lifecycle_.state();
  status.failure = lifecycle_.failure();
  status.plan = current_plan();
  status.counts = engine_.counts();
  status.has_served = lifecycle_.has_served();
  if (pipeline_) status.dies = pipeline_->counters();
  return status;
}

split::Plan ServedModel::current_plan() const {
  split::Plan plan = status_.plan;
  const std::vector<std::uint32_t> dies = lifecycle_.dies();
  plan.placements.resize(dies.size());
  for (std::size_t stage = 0; stage < dies.size(); ++stage) {
    const rig::RigDie& die = commons_->session.rig().info().die(dies[stage]);
    plan.placements[stage].die = {die.index, die.card, die.free_bytes};
  }
  return plan;
}

bool ServedModel::is_over() const {
  const std::lock_guard lock(commons_->mutex);
  return lifecycle_.is_over();
}

bool ServedModel::was_overwritten() const {
  const std::lock_guard lock(commons_->mutex);
  return was_overwritten_ && lifecycle_.state() == ModelState::kFailed;
}

void ServedModel::unload(const std::string& reason) {
  std::unique_lock lock(commons_->mutex);
  lifecycle_.unload(reason);
  engine_.close(lifecycle_.end_reason());
  lock.unlock();
  heed_residency();
  commons_->session.rig().doorbell().ring();
}

void ServedModel::note_long_requests() {
  if (!lifecycle_.is_asked_for_dies()) return;
  lifecycle_.set_tied_down(engine_.counts().longest >= status_.plan.frugal_context);
}

void ServedModel::heed_residency() {
  const std::lock_guard lock(commons_->mutex);
  if (pipeline_) note_long_requests();
  if (lifecycle_.must_break_off()) break_off_.request_stop();
  commons_->changed.notify_all();
}

void ServedModel::stop_waiting_for_room() {
  const std::lock_guard lock(commons_->mutex);
  lifecycle_.stop_waiting_for_room();
  commons_->changed.notify_all();
}

void ServedModel::poll() {
  listeners_.deliver(engine_);
  reading();
}

const ReadingMeter& ServedModel::reading() {
  reading_.count(engine_.counts().prefill_rows, Clock::now());
  return reading_;
}

void ServedModel::begin_reading(engine::RequestId id, std::uint32_t rows) {
  reading_.begin(id, rows, Clock::now());
}

engine::RequestId ServedModel::submit(engine::Job request, Listener listener) {
  const engine::RequestId id = request.id = listeners_.add(std::move(listener));
  engine_.submit(std::move(request));
  return id;
}

void ServedModel::live() {
  for (Task task = await_task(); task.kind != Task::Kind::kEnd; task = await_task()) {
    try {
      perform(task);
    } catch (const BrokenOff&) {
      continue;
    } catch (const pipeline::FileChanged& change) {
      fail(rig::Failure::of(change));
      const std::lock_guard lock(commons_->mutex);
      was_overwritten_ = lifecycle_.has_served();
    } catch (const std::exception& error) {
      fail(rig::Failure::of(error));
    }
  }
}

Task ServedModel::await_task() {
  std::unique_lock lock(commons_->mutex);
  while (true) {
    const Task task = lifecycle_.next(Clock::now());
    begin(task);
    // Each waiter passes on only a change, or two of them would keep waking each other.
    const std::uint64_t version = commons_->residency.version();
    if (std::exchange(commons_->told_version, version) != version) commons_->changed.notify_all();
    commons_->session.rig().doorbell().ring();
    if (task.kind != Task::Kind::kWait) {
      break_off_ = {};
      return task;
    }
    status_.progress = {task.is_last_try ? "waiting for another model to make room"
                        : lifecycle_.failure().empty()
                            ? "waiting for other models to choose their dies"
                            : "waiting for a die"};
    status_.load_estimate = {};
    commons_->changed.wait_until(lock, task.until);
  }
}

// What must be so by the time that anybody sees the new state.
void ServedModel::begin(const Task& task) {
  if (task.kind == Task::Kind::kServe) {
    engine_.resume(pipeline_.emplace(keeper_.deployment()),
                   keeper_.scheduler_settings(status_.plan));
  }
  if (task.kind == Task::Kind::kEnd) engine_.close(lifecycle_.end_reason());
  if (lifecycle_.state() == ModelState::kFailed) {
    spdlog::error("{} has failed: {}", settings_.name, lifecycle_.failure());
  }
}

void ServedModel::perform(const Task& task) {
  if (task.kind == Task::Kind::kPlan) return plan(task);
  if (task.kind == Task::Kind::kServe) return serve();
  if (task.kind == Task::Kind::kOpen) open();
  if (task.kind == Task::Kind::kLoad) load();
  if (task.kind == Task::Kind::kRetire) keeper_.retire(task.stage);
  if (task.kind == Task::Kind::kRelease) keeper_.release();
  const std::lock_guard lock(commons_->mutex);
  lifecycle_.done();
  if (task.kind == Task::Kind::kRelease && !lifecycle_.dies().empty()) status_.plan = next_plan_;
}

void ServedModel::open() {
  const bool fits_weights = keeper_.open(progress_reporter(), may_download_);
  const arch::Model& model = keeper_.model();
  language_ = std::make_unique<Language>(model.file(), settings_.chat_template);
  if (!language_->chat && model.facts().generates()) {
    spdlog::warn("{}: {}", settings_.name, language_->why_no_chat);
  }
  const kernels::Sampling recommended = arch::recommended_sampling(model.file().metadata());
  Description description = describe(model, *language_);

  const std::lock_guard lock(commons_->mutex);
  if (!fits_weights) lifecycle_.disown_weights();
  status_.description = std::move(description);
  status_.vocabulary = model.facts().vocabulary;
  status_.sampling = settings_.sampling.over(recommended);
}

void ServedModel::plan(const Task& task) {
  const bool is_last_try = task.is_last_try;
  std::unique_lock lock(commons_->mutex);
  const rig::Roster roster = commons_->residency.roster();
  const bool has_dies = !lifecycle_.dies().empty();
  if (!has_dies) lifecycle_.set_guest(!keeper_.model().facts().generates());
  const std::vector<std::uint32_t> busy_dies = lifecycle_.others_dies();
  const DieBytes neighbours = lifecycle_.count_neighbours();
  const DieSet borrowers = lifecycle_.borrowers_dies();
  const bool waits_for_room = lifecycle_.waits_for_room();
  lock.unlock();
  if (task.may_ask && keeper_.misses(borrowers, roster, busy_dies, neighbours)) {
    spdlog::info("{} waits for other models to give their spare dies back", settings_.name);
    lock.lock();
    return lifecycle_.needs_borrowed_dies(Clock::now());
  }
  split::Plan plan;
  try {
    plan = keeper_.make_plan(roster, busy_dies, task.may_borrow, neighbours);
    if (!is_last_try && plan.capacity.context <= engine_.counts().longest) {
      throw split::PlanError("the dies that are left have no room for the longest request");
    }
  } catch (const split::PlanError& error) {
    if (!is_last_try) spdlog::warn("{} waits for a die: {}", settings_.name, error.what());
    const DieSet wanted = waits_for_room ? keeper_.wanted_dies(roster) : DieSet();
    lock.lock();
    wanted_dies_ = wanted;
    // No model should leave for one that cannot fit.
    if (wanted.none()) lifecycle_.stop_waiting_for_room();
    // Or it would be interrupted again and again to give back what it cannot.
    if (lifecycle_.is_asked_for_dies()) status_.plan.frugal_context = plan.capacity.context;
    return lifecycle_.found_no_room(error.what());
  }
  std::vector<Berth> berths = keeper_.berths_of(plan);
  lock.lock();
  if (lifecycle_.planned(std::move(berths), plan.frugal_context > 0))
    (has_dies ? next_plan_ : status_.plan) = plan;
}

void ServedModel::load() {
  std::unique_lock lock(commons_->mutex);
  const split::Plan plan = current_plan();
  lock.unlock();
  keeper_.load(plan, progress_reporter());
}

void ServedModel::serve() {
  spdlog::info("{} is ready", settings_.name);
  const std::optional<rig::Failure> failure = engine_.run(break_off_.get_token());
  std::unique_lock lock(commons_->mutex);
  pipeline_.reset();
  lock.unlock();
  if (failure) fail(*failure);
}

void ServedModel::fail(const rig::Failure& failure) {
  const std::lock_guard lock(commons_->mutex);
  lifecycle_.failed(failure, Clock::now());
  if (!failure.die || lifecycle_.state() == ModelState::kUnloading) return;
  if (lifecycle_.has_served()) spdlog::error("{} is paused: {}", settings_.name, failure.cause);
  if (commons_->residency.roster()[*failure.die].state == rig::Roster::State::kSetAside) {
    spdlog::error("die {0} is set aside until `diemux die enable {0}`", *failure.die);
  }
}

hub::OnProgress ServedModel::progress_reporter() {
  return [this, show = hub::progress_on_stderr(), first = hub::Progress(),
          start = Clock::now()](const hub::Progress& progress) mutable {
    if (progress.activity != first.activity) {
      first = progress;
      start = Clock::now();
    }
    std::unique_lock lock(commons_->mutex);
    if (break_off_.stop_requested()) throw BrokenOff();
    status_.progress = progress;
    status_.load_estimate = estimate(first, progress, protocol::seconds(Clock::now() - start));
    lock.unlock();
    show(progress);
  };
}

}  // namespace diemux::service
