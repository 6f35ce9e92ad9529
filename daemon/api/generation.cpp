#include "daemon/api/generation.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "daemon/api/client_work.h"
#include "daemon/api/model_choice.h"
#include "daemon/api/refusals.h"
#include "model/work/budget.h"

namespace diemux::api {
namespace {

using Stage = reply::Progress::Stage;

// So that one request does not fill the queue.
constexpr std::uint32_t kMaxJobsAtOnce = 8;

}  // namespace

Generation::Generation(const Dialect& dialect, std::uint64_t client,
                       std::shared_ptr<http::Responder> responder)
    : dialect_(dialect), client_(client), responder_(std::move(responder)) {}

std::shared_ptr<Generation> Generation::create(const Dialect& dialect, std::uint64_t client,
                                               std::shared_ptr<http::Responder> responder) {
  std::shared_ptr<Generation> created(new Generation(dialect, client, std::move(responder)));
  created->responder_->on_abandon([weak = std::weak_ptr(created)] {
    if (const auto self = weak.lock()) self->on_abandon();
  });
  return created;
}

bool Generation::start(std::shared_ptr<Generation>& self, const http::Request& request,
                       const Preparers::Try& attempt, const service::Fleet& fleet,
                       http::Server& loop) {
  std::optional<http::Response> answer;
  std::optional<Error> refusal;
  try {
    const std::stop_callback pass_on(attempt.stop, [&self] { self->cancel_.request_stop(); });
    const work::Budget budget(attempt.cpu_seconds, self->cancel_.get_token());
    work::check_now();
    answer = self->make_jobs(request.body, fleet);
  } catch (const work::Overrun&) {
    if (!attempt.is_last) return false;
    refusal.emplace(400, fmt::format("preparing this request takes more than {} s of CPU time",
                                     attempt.cpu_seconds));
  } catch (const work::Cancelled&) {
    refusal.emplace(503, service::kStopReason, "", "daemon_stopping");
  } catch (const std::exception&) {
    refusal = current_error(self->dialect_);
  }
  if (refusal) {
    loop.post([self = std::move(self), error = std::move(*refusal), &fleet,
               route = request.method + " " + request.path] {
      if (!self->responder_->is_open()) return;
      note_refusal(fleet, self->model_.get(), route, error);
      self->responder_->respond(self->dialect_.refusal(error));
    });
  } else if (answer) {
    loop.post([self = std::move(self), answer = std::move(*answer)] {
      self->responder_->respond(answer);
    });
  } else {
    submit_next(std::move(self));
  }
  return true;
}

std::optional<http::Response> Generation::make_jobs(const std::string& body,
                                                    const service::Fleet& fleet) {
  Parsed parsed = dialect_.parse(parse_body(body));
  model_ = require_model(fleet, parsed.query.model);
  const service::ModelStatus status = require_open(*model_);
  const ModelTraits traits{.language = model_->language(),
                           .vocabulary = status.vocabulary,
                           .context = status.plan.capacity.context,
                           .sampling = status.sampling,
                           .name = model_->settings().name};
  if (parsed.answer) return parsed.answer(parsed.query, traits);
  std::vector<Prepared> all = prepare(parsed.query, traits);
  // The model may have gone meanwhile.
  require_open(*model_);
  printer_ = std::move(parsed.printer);
  for (Prepared& prepared : all) {
    prepared.job.client = client_;
    runs_.push_back({std::move(prepared)});
  }
  return std::nullopt;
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
  if (!has_started_) print_progress(Stage::kQueued);
}

void Generation::on_start(std::size_t index, std::uint32_t cached_tokens) {
  Choice& choice = runs_[index].prepared.choice;
  Choice::Events events = choice.start(cached_tokens, elapsed_s());
  model_->usage.prompt_tokens += choice.usage().prompt_tokens;
  model_->usage.cached_tokens += cached_tokens;
  if (!std::exchange(has_started_, true)) {
    model_->usage.queue_wait.add(elapsed_s());
    print_progress(Stage::kStarted);
  }
  print(index, std::move(events));
}

void Generation::on_token(std::size_t index, const engine::Event& event) {
  Choice& choice = runs_[index].prepared.choice;
  if (!std::exchange(has_token_, true)) model_->usage.first_token.add(elapsed_s());
  const std::uint32_t before = choice.usage().generated_tokens;
  Choice::Events events = choice.take(event.prediction, event.drafts, elapsed_s());
  model_->usage.generated_tokens += choice.usage().generated_tokens - before;
  print(index, std::move(events));
  if (const std::optional<reply::End> end = choice.end()) finish(index, *end);
}

void Generation::on_queue_full() {
  const config::Model& settings = model_->settings();
  const std::string message = fmt::format("{} has a full queue of {} requests; try again later",
                                          settings.name, settings.queue);
  print(reply::Failure{{429, message, "", "queue_full"}});
  conclude(model_->usage.refused, "refused");
}

void Generation::print(std::size_t index, Choice::Events events) {
  if (events.empty()) return;
  if (runs_.size() > 1) {
    events.insert(events.begin(), reply::Turn{static_cast<std::uint32_t>(index)});
  }
  printer_->print(events, *responder_);
}

void Generation::print_progress(Stage stage) {
  print(reply::Progress{stage, model_->settings().name, runs_[0].prepared.choice.usage()});
}

void Generation::finish(std::size_t index, reply::End end) {
  Run& run = runs_[index];
  print(index, run.prepared.choice.flush());
  print(index, run.prepared.choice.finish(end));
  run.has_ended = true;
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
  keep_memory_in_reserve();
  ++counter;
  reply::Usage sum;
  for (const Run& run : runs_) {
    if (run.id && !run.has_ended) model_->cancel(*run.id);
    sum.prompt_tokens += run.prepared.choice.usage().prompt_tokens;
    sum.cached_tokens += run.prepared.choice.usage().cached_tokens;
    sum.generated_tokens += run.prepared.choice.usage().generated_tokens;
  }
  spdlog::info("{}: request {} {} after {:.2f} s: {} prompt tokens, {} cached, {} generated",
               model_->settings().name, *id_, outcome, elapsed_s(), sum.prompt_tokens,
               sum.cached_tokens, sum.generated_tokens);
}

}  // namespace diemux::api
