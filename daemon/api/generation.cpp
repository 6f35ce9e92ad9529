#include "daemon/api/generation.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "daemon/api/client_work.h"
#include "daemon/api/defaults.h"
#include "daemon/api/model_choice.h"
#include "daemon/api/refusals.h"
#include "model/work/budget.h"

namespace diemux::api {
namespace {

using Stage = reply::Progress::Stage;

// So that one request does not fill the queue.
constexpr std::uint32_t kMaxJobsAtOnce = 8;
constexpr std::chrono::milliseconds kProgressInterval{500};

Error queue_full(const config::Model& settings) {
  return {429,
          fmt::format("{} has a full queue of {} requests; try again later", settings.name,
                      settings.queue),
          "", "queue_full"};
}

}  // namespace

Generation::Generation(const Venue& venue, const Dialect& dialect, std::uint64_t client,
                       http::Request request, std::shared_ptr<http::Responder> responder)
    : venue_(venue),
      dialect_(dialect),
      client_(client),
      request_(std::move(request)),
      responder_(std::move(responder)) {}

void Generation::begin(const Venue& venue, const Dialect& dialect, std::uint64_t client,
                       http::Request request, std::shared_ptr<http::Responder> responder) {
  std::shared_ptr<Generation> created(
      new Generation(venue, dialect, client, std::move(request), std::move(responder)));
  created->responder_->on_abandon([weak = std::weak_ptr(created)] {
    if (const auto self = weak.lock()) self->on_abandon();
  });
  hand_to_preparers(std::move(created));
}

void Generation::hand_to_preparers(std::shared_ptr<Generation> self) {
  Preparers& preparers = self->venue_.preparers;
  const std::size_t body_bytes = self->request_.body.size();
  preparers.add(body_bytes, [self = std::move(self)](const Preparers::Try& attempt) mutable {
    return try_to_prepare(self, attempt);
  });
}

bool Generation::try_to_prepare(std::shared_ptr<Generation>& self, const Preparers::Try& attempt) {
  Outcome outcome;
  try {
    const std::stop_callback pass_on(attempt.stop, [&self] { self->cancel_.request_stop(); });
    const work::Budget budget(attempt.cpu_seconds, self->cancel_.get_token());
    work::check_now();
    outcome = self->make_jobs();
  } catch (const work::Overrun&) {
    if (!attempt.is_last) return false;
    outcome = Error(400, fmt::format("preparing this request takes more than {} s of CPU time",
                                     attempt.cpu_seconds));
  } catch (const work::Cancelled&) {
    outcome = Error(503, service::kStopReason, "", "daemon_stopping");
  } catch (const std::exception&) {
    outcome = current_error(self->dialect_);
  }
  if (std::holds_alternative<std::monostate>(outcome)) {
    std::string().swap(self->request_.body);
    submit_next(std::move(self));
  } else {
    http::Server& loop = self->venue_.loop;
    loop.post([self = std::move(self), outcome = std::move(outcome)] { self->go_on(outcome); });
  }
  return true;
}

Generation::Outcome Generation::make_jobs() {
  Parsed parsed = dialect_.parse(parse_body(request_.body));
  // One that has waited may have begun its stream.
  if (!printer_) printer_ = std::move(parsed.printer);
  wants_progress_ = parsed.query.wants_progress;
  const std::string name = require_entry(venue_.fleet, parsed.query.model).card.name;
  if (!pass_) pass_ = venue_.fleet.lobby().enter(name);
  if (!pass_) return Absence{name};
  model_ = require_model(venue_.fleet, name);
  apply_defaults(model_->settings(), parsed.query);
  const service::ModelStatus status = require_open(*model_);
  const ModelTraits traits{.language = model_->language(),
                           .vocabulary = status.vocabulary,
                           .context = status.plan.capacity.context,
                           .sampling = status.sampling,
                           .name = model_->settings().name,
                           .description = status.description};
  if (parsed.answer) return parsed.answer(parsed.query, traits);
  std::vector<Prepared> all = prepare(parsed.query, traits);
  // The model may have gone meanwhile.
  require_open(*model_);
  for (Prepared& prepared : all) {
    prepared.job.client = client_;
    runs_.push_back({std::move(prepared)});
  }
  return {};
}

void Generation::go_on(const Outcome& outcome) {
  if (!responder_->is_open()) return;
  if (const auto* answer = std::get_if<http::Response>(&outcome)) responder_->respond(*answer);
  if (const auto* error = std::get_if<Error>(&outcome)) refuse(*error);
  if (const auto* absence = std::get_if<Absence>(&outcome)) wait_for(absence->model);
}

void Generation::refuse(const Error& error) {
  note_refusal(venue_.fleet, model_.get(), request_.method + " " + request_.path, error);
  printer_ ? print(reply::Failure{error}) : responder_->respond(dialect_.refusal(error));
}

void Generation::wait_for(const std::string& model) {
  service::Lobby& lobby = venue_.fleet.lobby();
  if (venue_.fleet.is_stopping()) return refuse({503, service::kStopReason, "", "daemon_stopping"});
  if (const auto entry = lobby.find(model); entry && entry->waiting >= entry->settings->queue) {
    return refuse(queue_full(*entry->settings));
  }
  const auto prepare_again = [self = shared_from_this()](service::Lobby::Pass pass) {
    self->waiter_.reset();
    self->pass_ = std::move(pass);
    // Later, so that no other reference is left.
    self->venue_.loop.post([moved = self]() mutable { hand_to_preparers(std::move(moved)); });
  };
  waiter_ = lobby.wait(model, prepare_again);
  if (!waiter_) return prepare_again(nullptr);
  awaited_ = model;
  venue_.fleet.rig().doorbell().ring();
  if (printer_) print_progress();
}

void Generation::submit_next(std::shared_ptr<Generation> self) {
  const std::shared_ptr<service::ServedModel> model = self->model_;
  const std::size_t index = self->submitted_++;
  engine::Job job = std::move(self->runs_[index].prepared.job);
  model->submit(std::move(job), [self = std::move(self), index](const engine::Event& event) {
    self->on_event(index, event);
  });
}

void Generation::on_abandon() {
  is_abandoned_ = true;
  cancel_.request_stop();
  if (waiter_) venue_.fleet.lobby().stop_waiting(*std::exchange(waiter_, std::nullopt));
  if (id_ && !is_over_) conclude(model_->usage.abandoned, "abandoned");
}

void Generation::on_event(std::size_t index, const engine::Event& event) {
  Run& run = runs_[index];
  if (!std::exchange(run.id, event.id) && is_over_) model_->cancel(event.id);
  if (!id_) id_ = event.id;
  if (is_abandoned_) on_abandon();
  if (is_over_ || run.has_ended) return;
  try {
    using Kind = engine::Event::Kind;
    if (event.kind == Kind::kQueueFull) on_queue_full();
    if (event.kind == Kind::kAccepted) on_accepted();
    if (event.kind == Kind::kStart) on_start(index, event.cached_tokens);
    if (event.kind == Kind::kToken) on_token(index, event);
    if (event.kind == Kind::kPooled)
      print(index, run.prepared.choice.take(event.values, elapsed_s()));
    if (event.kind == Kind::kEnd) {
      if (event.outcome == engine::Outcome::kFailed) return fail(event.reason);
      finish(index, event.outcome == engine::Outcome::kLength ? reply::End::kLength
                                                              : reply::End::kStopToken);
    }
    const std::size_t at_once = std::min(kMaxJobsAtOnce, model_->settings().queue);
    while (!is_over_ && has_started_ && submitted_ < std::min(runs_.size(), ended_ + at_once)) {
      submit_next(shared_from_this());
    }
  } catch (const std::bad_alloc&) {
    fail(kOutOfMemory);
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

void Generation::on_accepted() {
  if (!has_started_) print_progress();
}

void Generation::on_start(std::size_t index, std::uint32_t cached_tokens) {
  Choice& choice = runs_[index].prepared.choice;
  Choice::Events events = choice.start(cached_tokens, elapsed_s());
  model_->usage.prompt_tokens += choice.usage().prompt_tokens;
  model_->usage.cached_tokens += cached_tokens;
  model_->begin_reading(runs_[index].id.value(), choice.usage().prompt_tokens - cached_tokens);
  if (!std::exchange(has_started_, true)) {
    model_->usage.queue_wait.add(elapsed_s());
    print_progress();
  }
  print(index, std::move(events));
}

void Generation::on_token(std::size_t index, const engine::Event& event) {
  Choice& choice = runs_[index].prepared.choice;
  if (!std::exchange(has_token_, true)) model_->usage.first_token.add(elapsed_s());
  model_->end_reading(event.id);
  const std::uint32_t before = choice.usage().generated_tokens;
  Choice::Events events = choice.take(event.prediction, event.drafts, elapsed_s());
  model_->usage.generated_tokens += choice.usage().generated_tokens - before;
  print(index, std::move(events));
  if (const std::optional<reply::End> end = choice.end()) finish(index, *end);
}

void Generation::on_queue_full() {
  print(reply::Failure{queue_full(model_->settings())});
  conclude(model_->usage.refused, "refused");
}

void Generation::print(std::size_t index, Choice::Events events) {
  if (events.empty()) return;
  if (runs_.size() > 1) {
    events.insert(events.begin(), reply::Turn{static_cast<std::uint32_t>(index)});
  }
  printer_->print(events, *responder_);
}

void Generation::print_progress() {
  reply::Progress progress{Stage::kLoading, awaited_};
  std::optional<service::Estimate> estimate;
  if (!waiter_) {
    progress = {has_started_ ? Stage::kStarted : Stage::kQueued, model_->settings().name,
                runs_[0].prepared.choice.usage()};
    if (shows_progress_) estimate = model_->reading().of(id_.value(), protocol::Clock::now());
  } else if (const auto model = venue_.fleet.find(awaited_)) {
    const service::ModelStatus status = model->status();
    if (status.state == service::ModelState::kLoading) estimate = status.load_estimate;
  }
  if (estimate) {
    progress.share_done = estimate->share_done;
    progress.seconds_left = estimate->seconds_left;
  }
  print(progress);
  if (wants_progress_ && !std::exchange(shows_progress_, true)) show_progress();
}

void Generation::show_progress() {
  venue_.loop.after(kProgressInterval, [weak = weak_from_this()] {
    const std::shared_ptr<Generation> self = weak.lock();
    if (!self || self->has_token_ || self->is_over_) return;
    // Otherwise a preparing thread has it.
    if (self->waiter_ || self->id_) self->print_progress();
    self->show_progress();
  });
}

void Generation::finish(std::size_t index, reply::End end) {
  Run& run = runs_[index];
  print(index, run.prepared.choice.flush());
  print(index, run.prepared.choice.finish(end));
  run.has_ended = true;
  model_->end_reading(run.id.value());
  model_->cancel(run.id.value());
  if (++ended_ == runs_.size()) conclude(model_->usage.completed, "completed");
}

void Generation::fail(const std::string& reason) {
  print(reply::Failure{{500, reason, "", "generation_failed"}});
  conclude(model_->usage.failed, "failed (" + reason + ")");
}

void Generation::conclude(std::uint64_t& counter, const std::string& outcome) {
  is_over_ = true;
  printer_.reset();
  pass_.reset();
  keep_memory_in_reserve();
  ++counter;
  reply::Usage sum;
  for (const Run& run : runs_) {
    if (run.id && !run.has_ended) {
      model_->cancel(*run.id);
      model_->end_reading(*run.id);
    }
    sum.prompt_tokens += run.prepared.choice.usage().prompt_tokens;
    sum.cached_tokens += run.prepared.choice.usage().cached_tokens;
    sum.generated_tokens += run.prepared.choice.usage().generated_tokens;
  }
  spdlog::info("{}: request {} {} after {:.2f} s: {} prompt tokens, {} cached, {} generated",
               model_->settings().name, *id_, outcome, elapsed_s(), sum.prompt_tokens,
               sum.cached_tokens, sum.generated_tokens);
}

}  // namespace diemux::api
