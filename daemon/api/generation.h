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
#include "daemon/api/prepare.h"
#include "daemon/api/preparers.h"
#include "daemon/http/server.h"
#include "daemon/protocol/clock.h"
#include "daemon/service/fleet.h"

namespace diemux::api {

// Lives until the engine has reported the end of each of its jobs, which can be after the reply's.
// It holds a connection, so it must be destroyed on the loop's thread.
class Generation : public std::enable_shared_from_this<Generation> {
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

  struct Run {
    Prepared prepared;
    std::optional<engine::RequestId> id;  // Known from its first event.
    bool has_ended = false;
  };

  // Returns the answer, if that needs no engine.
  std::optional<http::Response> make_jobs(const std::string& body, const service::Fleet& fleet);
  static void submit_next(std::shared_ptr<Generation> self);

  void on_abandon();
  void on_event(std::size_t index, const engine::Event& event);
  void on_accepted();
  void on_start(std::size_t index, std::uint32_t cached_tokens);
  void on_token(std::size_t index, const engine::Event& event);
  void on_queue_full();
  void print(const reply::Event& event) { printer_->print({&event, 1}, *responder_); }
  void print(std::size_t index, Choice::Events events);
  void print_progress(reply::Progress::Stage stage);
  void finish(std::size_t index, reply::End end);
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
  std::vector<Run> runs_;  // One for each choice.
  std::size_t submitted_ = 0;

  // For the loop alone.
  std::shared_ptr<http::Responder> responder_;
  std::optional<engine::RequestId> id_;  // Of the first job, from its first event.
  std::size_t ended_ = 0;
  bool has_started_ = false;
  bool has_token_ = false;
  bool is_abandoned_ = false;
  bool is_over_ = false;
};

}  // namespace diemux::api
