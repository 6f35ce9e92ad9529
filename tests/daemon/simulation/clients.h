#pragma once

// Sends one engine its requests, and checks every token and every end.

#include "daemon/engine/engine.h"
#include "tests/daemon/simulation/simulated_dies.h"

namespace diemux::simulation {

class Clients {
 public:
  Clients(Surroundings& around, engine::Engine& engine) : around_(around), engine_(engine) {}

  bool are_answered() const { return open_.empty(); }

  void submit() {
    // Few themes, so that prompts share their starts.
    const std::uint32_t shared = 1 + around_.below(2) * kernels::kPageTokens;
    const std::uint32_t theme = around_.one_in(50) ? kDeadlyToken : around_.below(2);
    const std::uint32_t ending = around_.below(4);
    const auto prompt = engine::text(ending, 1 + around_.below(30), engine::text(theme, shared));
    const std::uint32_t length = 1 + around_.below(around_.one_in(3) ? 16 : 6);
    open_[++last_id_] = {prompt.size(), engine::reply_alone(prompt, length)};
    open_[last_id_].is_too_long = prompt.size() > context_;
    engine_.submit(
        {.id = last_id_, .prompt = prompt, .branch_points = {shared}, .max_tokens = length});
  }

  void cancel() {
    if (open_.empty()) return;
    const auto chosen = std::next(open_.begin(), around_.below(open_.size()));
    chosen->second.is_cancelled = true;
    engine_.cancel(chosen->first);
  }

  // These three give the only grounds on which a request may fail.
  void note(const Harm& harm) {
    unheard_faults_ += harm.faults;
    poisoned_results_ += harm.poisoned_results;
  }
  void note_context(std::uint32_t context) {
    for (auto& [id, request] : open_) request.is_too_long |= request.prompt_length > context;
    context_ = context;
  }
  void note_closure(const std::string& reason) { closure_ = reason; }

  // After every turn of the engine, at least.
  void listen() {
    engine_.take_events(events_);
    // A turn's events can come after the next, so a request may have seen that one's fault too.
    for (auto& [id, request] : open_) request.faults += request.has_started ? unheard_faults_ : 0;
    recent_faults_ = {recent_faults_[1], std::exchange(unheard_faults_, 0)};
    for (const engine::Event& event : events_) {
      const auto found = open_.find(event.id);
      ASSERT_NE(found, open_.end()) << "request " << event.id << " has an event after its end";
      if (hear(event, found->second)) open_.erase(found);
    }
  }

 private:
  struct Request {
    std::size_t prompt_length = 0;
    std::vector<engine::Token> right_reply;
    std::size_t tokens = 0;
    engine::DraftCounts drafts;
    std::uint32_t faults = 0;  // At most so many have come while it ran.
    bool has_started = false;
    bool is_cancelled = false;
    bool is_too_long = false;
  };

  // True at the request's end.
  bool hear(const engine::Event& event, Request& request) {
    using Kind = engine::Event::Kind;
    if (event.kind == Kind::kStart) {
      EXPECT_FALSE(std::exchange(request.has_started, true)) << "a request has started twice";
      request.faults = recent_faults_[0] + recent_faults_[1];
      if (event.cached_tokens > 0) ++around_.tally["cache hit"];
    }
    if (event.kind == Kind::kToken) {
      EXPECT_EQ(event.prediction.chosen.token, request.right_reply.at(request.tokens++))
          << "a wrong token";
      request.drafts = event.drafts;
    }
    if (event.kind == Kind::kEnd) ++around_.tally[check_end(event, request)];
    return event.kind == Kind::kEnd || event.kind == Kind::kQueueFull;
  }

  const char* check_end(const engine::Event& event, const Request& request) {
    if (event.outcome == engine::Outcome::kLength) {
      EXPECT_EQ(request.tokens, request.right_reply.size());
      if (request.faults > 0 && request.drafts.accepted > 0 &&
          request.drafts.drafted > request.drafts.accepted) {
        ++around_.tally["right and wrong guesses across a fault"];
      }
      return request.faults > 0 ? "whole reply across a fault" : "whole reply";
    }
    if (event.outcome == engine::Outcome::kCancelled && request.is_cancelled) return "cancelled";
    EXPECT_EQ(event.outcome, engine::Outcome::kFailed);
    if (event.reason == closure_) return "failed with its model";
    if (event.reason.find("NaN") != std::string::npos && poisoned_results_-- > 0) {
      return "failed for NaN";
    }
    if (request.is_too_long) return "failed for its length";
    EXPECT_GE(request.faults, 3U) << "a request has failed without cause: " << event.reason;
    return "failed at its third fault";
  }

  Surroundings& around_;
  engine::Engine& engine_;
  std::map<engine::RequestId, Request> open_;
  engine::RequestId last_id_ = 0;
  std::vector<engine::Event> events_;
  std::uint32_t unheard_faults_ = 0;
  std::array<std::uint32_t, 2> recent_faults_{};
  std::int64_t poisoned_results_ = 0;
  std::uint32_t context_ = 0;
  std::optional<std::string> closure_;
};

}  // namespace diemux::simulation
