#include "daemon/bench/workload.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>

namespace diemux::bench {
namespace {

using kernels::kMaxSpans;
using kernels::kPageTokens;
using kernels::RowKind;
using kernels::SpanInput;
using kernels::StateAction;
using kernels::StateCommand;

// 64-bit FNV-1a.
constexpr std::uint64_t kHashStart = 0xCBF29CE484222325;
constexpr std::uint64_t kHashPrime = 0x100000001B3;

// Each user reads the text from a place of its own, so that users choose different experts.
constexpr std::uint32_t kUserStride = 997;

StateCommand copy(StateAction action, std::uint32_t from, std::uint32_t to) {
  return {action, static_cast<std::uint16_t>(from), static_cast<std::uint16_t>(to)};
}

}  // namespace

std::uint32_t batch_count(std::uint32_t users, std::uint32_t dies) {
  return std::max(std::min(users, dies), (users + kMaxSpans - 1) / kMaxSpans);
}

Workload::Workload(pipeline::DiePipeline& pipeline, std::uint32_t users)
    : pipeline_(pipeline), users_(users), hashed_steps_(pipeline.shape().depth) {
  const kernels::Capacity& capacity = pipeline.shape().capacity;
  pages_each_ = capacity.kv_pages == 0 ? 0 : (capacity.context + kPageTokens - 1) / kPageTokens;
  pages_.resize(std::size_t{users} * pages_each_);
  std::iota(pages_.begin(), pages_.end(), 0);
  std::mt19937 random(1);
  text_.resize(capacity.context + users * kUserStride);
  for (std::uint32_t& token : text_) token = random() % pipeline.shape().vocabulary;
}

void Workload::apply(const Settings& settings) {
  settings_ = settings;
  pipeline_.group().overlap = settings.overlap;
  pipeline_.standby = settings.standby;
  pipeline_.early_swap = settings.early_swap;
}

// The prompt is computed once, in the first user's pages and the spare state, and then copied.
void Workload::fill_to(std::uint32_t depth) {
  prefill(filled_, depth, users_, false);
  std::vector<StateCommand> commands;
  for (std::uint32_t page = filled_ / kPageTokens; page * kPageTokens < depth; ++page) {
    for (std::uint32_t user = 1; user < users_ && pages_each_ > 0; ++user) {
      commands.push_back(copy(StateAction::kCopyPage, page, user * pages_each_ + page));
    }
  }
  run_commands(commands);
  filled_ = depth;
}

void Workload::rewind() {
  if (pipeline_.shape().capacity.states == 0 || filled_ == 0) return;
  std::vector<StateCommand> commands;
  for (std::uint32_t user = 0; user < users_; ++user) {
    commands.push_back(copy(StateAction::kCopyState, users_, user));
  }
  run_commands(commands);
}

std::uint64_t Workload::run(const Point& point, bool hashed, const OnStep& on_step) {
  hash_ = kHashStart;
  on_step_ = on_step ? &on_step : nullptr;
  if (point.kind == RowKind::kPrefill) {
    prefill(filled_, filled_ + point.tokens, 0, hashed);
  } else {
    decode(point, hashed);
  }
  on_step_ = nullptr;
  return hash_;
}

void Workload::prefill(std::uint32_t from, std::uint32_t to, std::uint32_t state, bool hashed) {
  for (std::uint32_t position = from; position < to; position += settings_.chunk) {
    SpanInput span = span_of(0, position, std::min(settings_.chunk, to - position));
    if (pipeline_.shape().capacity.states > 0) span.state = state;
    span.output_count = position + span.tokens.size() == to ? 1 : 0;
    span.sampling.wants_logits = hashed && span.output_count > 0 ? 1 : 0;
    submit(RowKind::kPrefill, {&span, 1});
  }
  finish_all();
}

void Workload::decode(const Point& point, bool hashed) {
  const std::uint32_t batches = batch_count(point.users, pipeline_.shape().stage_count);
  std::array<SpanInput, kMaxSpans> spans;
  for (std::uint32_t token = 0; token < point.tokens; ++token) {
    for (std::uint32_t batch = 0; batch < batches; ++batch) {
      // The oldest step is this batch's previous one.
      if (pipeline_.in_flight() == batches) finish_oldest();
      std::size_t count = 0;
      for (std::uint32_t user = batch; user < point.users; user += batches) {
        SpanInput& span = spans[count++] = span_of(user, filled_ + token, 1);
        span.output_count = 1;
        span.sampling.wants_logits = hashed && user == 0 ? 1 : 0;
      }
      submit(RowKind::kDecode, {spans.data(), count});
    }
  }
  finish_all();
}

SpanInput Workload::span_of(std::uint32_t user, std::uint32_t position, std::uint32_t rows) const {
  return {.tokens = std::span(text_).subspan(position + user * kUserStride, rows),
          .position = position,
          .state = pipeline_.shape().capacity.states == 0 ? 0 : user,
          .pages = std::span(pages_).subspan(std::size_t{user} * pages_each_, pages_each_)};
}

void Workload::submit(RowKind kind, std::span<const SpanInput> spans,
                      std::span<const StateCommand> commands) {
  // A profile is of one step at a time.
  const bool alone = !settings_.pipeline || pipeline_.profiling;
  if (pipeline_.in_flight() == (alone ? 1 : pipeline_.shape().depth)) finish_oldest();
  const std::uint32_t number = pipeline_.submit(kind, spans, commands);
  hashed_steps_[number % hashed_steps_.size()] = !spans.empty() && spans[0].sampling.wants_logits;
  if (on_step_ != nullptr) (*on_step_)(spans);
}

void Workload::run_commands(std::span<const StateCommand> commands) {
  while (!commands.empty()) {
    const std::size_t count = std::min<std::size_t>(commands.size(), kernels::kMaxStateCommands);
    submit(RowKind::kDecode, {}, commands.first(count));
    commands = commands.subspan(count);
  }
  finish_all();
}

void Workload::finish_oldest() {
  const pipeline::StepResult result = pipeline_.wait().value();
  if (!result.failure.empty()) throw std::runtime_error(std::string(result.failure));
  for (const kernels::Prediction& prediction : result.predictions) {
    if (prediction.status != kernels::PredictionStatus::kOk) {
      throw std::runtime_error("a logit was NaN or infinite; the model may be damaged");
    }
  }
  if (!hashed_steps_[result.number % hashed_steps_.size()]) return;
  for (const std::byte byte : std::as_bytes(pipeline_.logits(result.number, 0))) {
    hash_ = (hash_ ^ static_cast<std::uint64_t>(byte)) * kHashPrime;
  }
}

void Workload::finish_all() {
  while (pipeline_.in_flight() > 0) finish_oldest();
}

}  // namespace diemux::bench
