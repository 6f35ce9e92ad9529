#pragma once

// A scheduler on hash dies, and a record of what it reports.

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <vector>

#include "tests/daemon/engine/hash_dies.h"

namespace diemux::engine {

class FakeRig : public Observer {
 public:
  struct Result {
    std::vector<Token> prompt;
    std::optional<std::uint32_t> cached;
    std::vector<Token> reply;
    std::vector<float> logprobs;
    std::optional<Outcome> outcome;
    std::string reason;
    DraftCounts drafts;
  };
  struct Flight {
    kernels::RowKind kind;
    std::uint32_t rows = 0;
    std::vector<kernels::Prediction> predictions;
  };

  explicit FakeRig(const SchedulerSettings& settings)
      : scheduler(settings, *this), dies(settings.capacity) {}

  // 0 if the queue is full.
  RequestId submit(Job request) {
    const RequestId id = request.id = ++last_id_;
    results[id].prompt = request.prompt;
    if (scheduler.submit(std::move(request))) return id;
    results.erase(id);
    return 0;
  }
  RequestId submit(std::vector<Token> prompt, std::uint32_t max_tokens = 4,
                   std::vector<std::uint32_t> branch_points = {}) {
    return submit({.prompt = std::move(prompt),
                   .branch_points = std::move(branch_points),
                   .max_tokens = max_tokens});
  }

  void fill() {
    while (const auto step = scheduler.next_step(now_s)) flights.push_back(run(*step));
  }
  // Finishes one step. False if there was none.
  bool advance() {
    fill();
    // A mask that is late comes when it has been asked for a few times.
    for (int poll = 0; flights.empty() && poll < 4; ++poll) fill();
    if (flights.empty()) return false;
    now_s += 0.01 * flights.front().rows;
    scheduler.finish_step(flights.front().predictions, now_s);
    flights.pop_front();
    return true;
  }
  void drain() {
    while (advance()) {
    }
  }
  // Runs one request to its end, checks its reply, and returns how many tokens were cached.
  std::uint32_t ask(std::vector<Token> prompt, std::vector<std::uint32_t> branch_points = {}) {
    const RequestId id = submit(std::move(prompt), 4, std::move(branch_points));
    drain();
    expect_whole(id, 4);
    return results[id].cached.value_or(UINT32_MAX);
  }
  void expect_whole(RequestId id, std::size_t length) {
    EXPECT_EQ(results[id].outcome, Outcome::kLength) << "request " << id;
    EXPECT_EQ(results[id].reply, reply_alone(results[id].prompt, length)) << "request " << id;
  }

  Scheduler scheduler;
  HashDies dies;
  std::map<RequestId, Result> results;
  std::vector<RequestId> started;
  std::deque<Flight> flights;
  std::function<void(const kernels::SpanInput&)> on_span = [](const kernels::SpanInput&) {};
  double now_s = 0;

 private:
  Flight run(const Step& step) {
    Flight flight{.kind = step.kind, .predictions = dies.run(step)};
    for (const kernels::SpanInput& span : step.spans) {
      flight.rows += span.tokens.size();
      on_span(span);
    }
    EXPECT_EQ(dies.mismatches(), 0U);
    return flight;
  }

  void on_start(RequestId id, std::uint32_t cached_tokens) override {
    EXPECT_FALSE(results[id].cached);
    results[id].cached = cached_tokens;
    started.push_back(id);
  }
  void on_token(RequestId id, const kernels::Prediction& prediction, DraftCounts drafts) override {
    results[id].drafts = drafts;
    EXPECT_FALSE(results[id].outcome);
    results[id].reply.push_back(prediction.chosen.token);
    results[id].logprobs.push_back(prediction.chosen.logprob);
  }
  void on_end(RequestId id, Outcome outcome, std::string_view reason) override {
    EXPECT_FALSE(results[id].outcome) << "request " << id << " ended twice";
    results[id].outcome = outcome;
    results[id].reason = reason;
  }

  RequestId last_id_ = 0;
};

}  // namespace diemux::engine
