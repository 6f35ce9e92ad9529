#include "daemon/api/generation.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "daemon/api/client_work.h"
#include "daemon/api/model_choice.h"
#include "daemon/api/prepare.h"
#include "daemon/api/refusals.h"
#include "model/work/budget.h"

namespace diemux::api {
namespace {

using Stage = reply::Progress::Stage;

std::vector<reply::Event> events_of(chat::Reply part) {
  std::vector<reply::Event> events;
  if (!part.reasoning.empty()) events.emplace_back(reply::Reasoning{std::move(part.reasoning)});
  if (!part.content.empty()) events.emplace_back(reply::Text{std::move(part.content)});
  for (chat::ToolCall& call : part.calls) {
    events.emplace_back(reply::CallName{std::move(call.name)});
    events.emplace_back(reply::CallArguments{std::move(call.arguments)});
  }
  return events;
}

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
  engine::Job job;
  std::optional<Error> refusal;
  try {
    const std::stop_callback pass_on(attempt.stop, [&self] { self->cancel_.request_stop(); });
    const work::Budget budget(attempt.cpu_seconds, self->cancel_.get_token());
    work::check_now();
    job = self->make_job(request.body, fleet);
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
  } else {
    const std::shared_ptr<service::ServedModel> model = self->model_;
    model->submit(std::move(job),
                  [self = std::move(self)](const engine::Event& event) { self->on_event(event); });
  }
  return true;
}

engine::Job Generation::make_job(const std::string& body, const service::Fleet& fleet) {
  Parsed parsed = dialect_.parse(parse_body(body));
  model_ = require_model(fleet, parsed.query.model);
  const service::ModelStatus status = require_open(*model_);
  Prepared prepared = prepare(parsed.query, {.language = model_->language(),
                                             .vocabulary = status.vocabulary,
                                             .context = status.plan.capacity.context,
                                             .sampling = status.sampling});
  // The model may have gone meanwhile.
  require_open(*model_);
  printer_ = std::move(parsed.printer);
  parser_ = std::move(prepared.reply_parser);
  stop_tokens_ = prepared.job.stop_tokens;
  top_logprobs_ = parsed.query.options.logprobs;
  usage_.prompt_tokens = static_cast<std::uint32_t>(prepared.job.prompt.size());
  prepared.job.client = client_;
  return std::move(prepared.job);
}

void Generation::on_abandon() {
  is_abandoned_ = true;
  cancel_.request_stop();
  if (id_ && !is_over_) conclude(model_->usage.abandoned, "abandoned");
}

void Generation::on_event(const engine::Event& event) {
  id_ = event.id;
  if (is_abandoned_) on_abandon();
  if (is_over_) return;
  try {
    switch (event.kind) {
      case engine::Event::Kind::kPooled:
        return;
      case engine::Event::Kind::kQueueFull:
        return on_queue_full();
      case engine::Event::Kind::kAccepted:
        return on_accepted();
      case engine::Event::Kind::kStart:
        return on_start(event.cached_tokens);
      case engine::Event::Kind::kToken:
        return on_token(event.prediction, event.drafts);
      case engine::Event::Kind::kEnd:
        if (event.outcome == engine::Outcome::kFailed) return fail(event.reason);
        return finish(event.outcome == engine::Outcome::kLength ? reply::End::kLength
                                                                : reply::End::kStopToken);
    }
  } catch (const std::bad_alloc&) {
    fail(kOutOfMemory);
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

void Generation::on_accepted() {
  if (!has_started_) print(reply::Progress{Stage::kQueued, model_->settings().name, usage_});
}

void Generation::on_start(std::uint32_t cached_tokens) {
  has_started_ = true;
  usage_.cached_tokens = cached_tokens;
  model_->usage.prompt_tokens += usage_.prompt_tokens;
  model_->usage.cached_tokens += cached_tokens;
  queued_s_ = elapsed_s();
  model_->usage.queue_wait.add(queued_s_);
  print(reply::Progress{Stage::kStarted, model_->settings().name, usage_});
}

void Generation::on_token(const kernels::Prediction& prediction,
                          const engine::DraftCounts& drafts) {
  count_token(drafts);
  const engine::Token token = prediction.chosen.token;
  if (std::ranges::find(stop_tokens_, token) != stop_tokens_.end()) return;
  if (top_logprobs_) print(describe(prediction));
  const text::Tokenizer& tokenizer = model_->language().tokenizer;
  const std::string_view bytes = tokenizer.bytes(token);
  const bool is_control = bytes.size() < tokenizer.spelling(token).size();
  print(events_of(is_control ? parser_->feed_control(tokenizer.spelling(token))
                             : parser_->feed(bytes)));
  if (parser_->stopped()) finish(reply::End::kStopString);
}

void Generation::count_token(const engine::DraftCounts& drafts) {
  const double now_s = elapsed_s();
  if (usage_.generated_tokens++ == 0) {
    model_->usage.first_token.add(now_s);
    usage_.prompt_s = now_s - queued_s_;
  } else {
    usage_.reply_s = now_s - queued_s_ - usage_.prompt_s;
  }
  ++model_->usage.generated_tokens;
  usage_.drafted_tokens = drafts.drafted;
  usage_.accepted_drafts = drafts.accepted;
}

void Generation::on_queue_full() {
  const config::Model& settings = model_->settings();
  const std::string message = fmt::format("{} has a full queue of {} requests; try again later",
                                          settings.name, settings.queue);
  print(reply::Failure{{429, message, "", "queue_full"}});
  conclude(model_->usage.refused, "refused");
}

reply::Logprobs Generation::describe(const kernels::Prediction& prediction) {
  const text::Tokenizer& tokenizer = model_->language().tokenizer;
  const auto candidate = [&tokenizer](const kernels::TokenLogprob& entry) {
    return reply::Logprobs::Candidate{std::string(tokenizer.spelling(entry.token)), entry.logprob};
  };
  reply::Logprobs logprobs{.chosen = candidate(prediction.chosen), .offset = characters_};
  for (std::size_t i = 0; i < *top_logprobs_; ++i) {
    logprobs.likeliest.push_back(candidate(prediction.top[i]));
  }
  characters_ += std::ranges::count_if(tokenizer.bytes(prediction.chosen.token),
                                       [](char byte) { return (byte & 0xC0) != 0x80; });
  return logprobs;
}

void Generation::print(std::span<const reply::Event> events) {
  if (!events.empty()) printer_->print(events, *responder_);
}

void Generation::finish(reply::End end) {
  print(events_of(parser_->finish()));
  print(usage_);
  print(parser_->stopped() ? reply::End::kStopString : end);
  conclude(model_->usage.completed, "completed");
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
  model_->cancel(*id_);
  spdlog::info("{}: request {} {} after {:.2f} s: {} prompt tokens, {} cached, {} generated",
               model_->settings().name, *id_, outcome, elapsed_s(), usage_.prompt_tokens,
               usage_.cached_tokens, usage_.generated_tokens);
}

}  // namespace diemux::api
