#pragma once

// One request's way. The event loop takes it in, a preparing thread hands it straight to its model,
// and the model's events come back to the loop.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "daemon/api/dialect.h"
#include "daemon/api/preparers.h"
#include "daemon/http/server.h"
#include "daemon/protocol/clock.h"
#include "daemon/service/fleet.h"
#include "model/chat/reply_parser.h"

namespace diemux::api {

// Lives until the engine has reported the request's end, which can be after the reply's. It holds
// a connection, so it must be destroyed on the loop's thread.
class Generation {
 public:
  // For the loop's thread.
  static std::shared_ptr<Generation> create(const Dialect& dialect, std::uint64_t client,
                                            std::shared_ptr<http::Responder> responder);
  // For a preparing thread. Give it the only reference, which it passes on to the loop; unless it
  // runs out of time before its last try, and returns false.
  static bool start(std::shared_ptr<Generation>& self, const http::Request& request,
                    const Preparers::Try& attempt, const service::Fleet& fleet, http::Server& loop);

 private:
  Generation(const Dialect& dialect, std::uint64_t client,
             std::shared_ptr<http::Responder> responder);

  engine::Job make_job(const std::string& body, const service::Fleet& fleet);

  void on_abandon();
  void on_event(const engine::Event& event);
  void on_accepted();
  void on_start(std::uint32_t cached_tokens);
  void on_token(const kernels::Prediction& prediction, const engine::DraftCounts& drafts);
  void count_token(const engine::DraftCounts& drafts);
  void on_queue_full();
  reply::Logprobs describe(const kernels::Prediction& prediction);
  void print(std::span<const reply::Event> events);
  void print(const reply::Event& event) { print({&event, 1}); }
  void finish(reply::End end);
  void fail(const std::string& reason);
  void conclude(std::uint64_t& counter, const std::string& outcome);
  double elapsed_s() const { return protocol::seconds(protocol::Clock::now() - arrival_); }

  const Dialect& dialect_;
  const std::uint64_t client_;
  const protocol::Time arrival_ = protocol::Clock::now();
  std::stop_source cancel_;  // Of the preparing.

  // The preparing thread sets these. The loop leaves them alone until the first event.
  std::shared_ptr<service::ServedModel> model_;
  std::unique_ptr<Printer> printer_;
  std::optional<chat::ReplyParser> parser_;
  std::vector<engine::Token> stop_tokens_;
  std::optional<std::uint8_t> top_logprobs_;
  reply::Usage usage_;

  // For the loop alone.
  std::shared_ptr<http::Responder> responder_;
  std::optional<engine::RequestId> id_;  // Known from the first event.
  std::size_t characters_ = 0;
  bool has_started_ = false;
  double queued_s_ = 0;
  bool is_abandoned_ = false;
  bool is_over_ = false;
};

}  // namespace diemux::api
