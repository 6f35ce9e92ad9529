#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "daemon/owner/child.h"
#include "daemon/owner/listener.h"
#include "daemon/owner/owner.h"
#include "daemon/protocol/shared_memory.h"

namespace diemux::owner {

// The server, and what passes from one server to the next. Clients that connect in between wait in
// the listeners' queues.
class ServerProcess {
 public:
  // After this many servers in a row have died before they served, the next would too.
  static constexpr std::uint32_t kMaxFailedStarts = 5;

  explicit ServerProcess(const Setup& setup);

  // `shed` runs in the child. It closes what only the owner may hold, and gives what is inherited.
  void start(const std::function<protocol::ServerStart()>& shed);
  // Empty while there is no server.
  protocol::Channel& control() { return control_; }
  void note_serving() { failed_starts_ = 0; }

  // Sends SIGTERM, and calls off any restart.
  void stop();
  // Kills a server that is taking too long to stop. Returns when to be called again.
  protocol::Time enforce_stop();
  // Starts that time again. The server waits for its workers' retirement, which is not its fault.
  void excuse_delay();
  // Collects a server that has closed the control channel or broken its protocol.
  void collect();

  bool awaits_restart() const { return awaits_restart_; }
  bool is_over() const { return !child_ && !awaits_restart_; }
  // Of the last server. Throws if it was killed.
  int exit_code() const;

 private:
  const Setup& setup_;
  std::optional<UnixListener> unix_listener_;
  posix::Fd tcp_listener_;
  posix::Fd notebook_ = protocol::make_shared_memory("diemux-notebook", protocol::kNotebookBytes);
  std::optional<Child> child_;
  protocol::Channel control_;
  std::optional<Ending> ending_;
  std::uint32_t starts_ = 0;
  std::uint32_t failed_starts_ = 0;
  bool awaits_restart_ = false;
  bool stopping_ = false;
  protocol::Time kill_at_ = protocol::kNever;
};

}  // namespace diemux::owner
