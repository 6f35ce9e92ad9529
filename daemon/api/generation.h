#pragma once

// One request's way. The event loop takes it in, a preparing thread hands it straight to its model,
// and the model's events come back to the loop. If the model is not on its dies, the request goes
// back to the loop to wait for it, and is then prepared again.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "daemon/api/dialect.h"
#include "daemon/api/prepare.h"
#include "daemon/api/preparers.h"
#include "daemon/http/server.h"
#include "daemon/protocol/clock.h"
#include "daemon/service/fleet.h"

namespace diemux::api {

// What all requests share.
struct Venue {
  service::Fleet& fleet;
  http::Server& loop;
  Preparers& preparers;
};

// Lives until the engine has reported the end of each of its jobs, which can be after the reply's.
// It holds a connection, so it must be destroyed on the loop's thread.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  // For the loop's thread.
  static void begin(const Venue& venue, const Dialect& dialect, std::uint64_t client,
                    http::Request request, std::shared_ptr<http::Responder> responder);

 private:
  Generation(const Venue& venue, const Dialect& dialect, std::uint64_t client,
             http::Request request, std::shared_ptr<http::Responder> responder);

  struct Run {
    Prepared prepared;
    std::optional<engine::RequestId> id;  // Known from its first event.
    bool has_ended = false;
  };

  struct Absence {
    std::string model;
  };
  // What preparing leaves to be done, besides any jobs.
  using Outcome = std::variant<std::monostate, http::Response, Error, Absence>;

  // These three take the only reference, and see to it that it ends up on the loop.
  static void hand_to_preparers(std::shared_ptr<Generation> self);
  // False, with the reference left alone, if it runs out of time before its last try.
  static bool try_to_prepare(std::shared_ptr<Generation>& self, const Preparers::Try& attempt);
  static void submit_next(std::shared_ptr<Generation> self);
  Outcome make_jobs();

  void go_on(const Outcome& outcome);
  void refuse(const Error& error);
  void wait_for(const std::string& model);
  void show_progress();
  void on_abandon();
  void on_event(std::size_t index, const engine::Event& event);
  void on_accepted();
  void on_start(std::size_t index, std::uint32_t cached_tokens);
  void on_token(std::size_t index, const engine::Event& event);
  void on_queue_full();
  void print(const reply::Event& event) { printer_->print({&event, 1}, *responder_); }
  void print(std::size_t index, Choice::Events events);
  void print_progress();
  void finish(std::size_t index, reply::End end);
  void fail(const std::string& reason);
  void conclude(std::uint64_t& counter, const std::string& outcome);
  double elapsed_s() const { return protocol::seconds(protocol::Clock::now() - arrival_); }

  const Venue venue_;
  const Dialect& dialect_;
  const std::uint64_t client_;
  const protocol::Time arrival_ = protocol::Clock::now();
  std::stop_source cancel_;  // Of the preparing.

  // A preparing thread sets these. The loop leaves them alone while one has the request.
  http::Request request_;
  service::Lobby::Pass pass_;
  std::shared_ptr<service::ServedModel> model_;
  std::unique_ptr<Printer> printer_;
  bool wants_progress_ = false;
  std::vector<Run> runs_;  // One for each choice.
  std::size_t submitted_ = 0;

  // For the loop alone.
  std::shared_ptr<http::Responder> responder_;
  std::optional<service::Rota::Waiter> waiter_;
  std::string awaited_;
  bool shows_progress_ = false;
  std::optional<engine::RequestId> id_;  // Of the first job, from its first event.
  std::size_t ended_ = 0;
  bool has_started_ = false;
  bool has_token_ = false;
  bool is_abandoned_ = false;
  bool is_over_ = false;
};

}  // namespace diemux::api
