#pragma once

// An HTTP/1.1 server and the event loop around it. Only server.cpp sees Asio and Beast.

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "barswap/posix/fd.h"
#include "daemon/http/message.h"

namespace diemux::http {

struct Limits {
  std::size_t connections = 512;
  std::size_t lingering = 64;  // Further ones, kept open so that they can read their refusal.
  std::size_t header_bytes = 32 << 10;
  std::size_t body_bytes = 16 << 20;
  std::size_t all_bodies_bytes = 256 << 20;  // Received, of the requests not yet answered.
  std::size_t unread_bytes = 8 << 20;        // Of a stream whose client has stopped reading.
  // For the next request's headers, for its body, and for a client to take any of the answer. The
  // answer itself may take any time.
  std::chrono::milliseconds patience = std::chrono::seconds(120);
  std::chrono::milliseconds silence = std::chrono::seconds(1);  // Before a stream's keep-alive.
};

// Leaves almost half of the descriptors that this process may open to the rest of it.
Limits within_descriptor_limit(Limits limits);

// Runs on the loop's thread.
class Handler {
 public:
  virtual ~Handler() = default;
  // Sees a request before its body is read. An answer refuses it.
  virtual std::optional<Response> screen(const Request& request) = 0;
  virtual void handle(Request request, std::shared_ptr<Responder> responder) = 0;
  // The answer to a request that breaks the protocol or a limit.
  virtual Response refusal(unsigned status, const std::string& message) = 0;
};

// Only post() may be called from other threads. Callbacks run on the thread that calls run().
class Server {
 public:
  using Task = std::function<void()>;

  explicit Server(const Limits& limits = {});
  ~Server();

  // Takes a listening socket, Unix or TCP.
  void listen(posix::Fd socket, Handler& handler);
  void run();
  // Ends run() once all answers are sent or `grace` has passed.
  void stop(std::chrono::milliseconds grace);

  void post(Task task);
  void after(std::chrono::milliseconds delay, Task task);
  // Calls `task`, which must empty the descriptor, each time that there is something to read.
  void watch(int fd, const Task& task);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace diemux::http
