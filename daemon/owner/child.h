#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "daemon/owner/account.h"
#include "daemon/protocol/clock.h"

namespace diemux::owner {

struct Ending {
  bool killed = false;
  int code = 0;  // The exit code, or the signal.

  std::string describe() const;  // "exited with code 3"
};

// A forked process in a session of its own, where no terminal's signal reaches it, and where a
// stopped worker gets no SIGHUP when the owner dies. The caller keeps SIGCHLD blocked.
class Child {
 public:
  // The child gets `orphan_signal` (0 for none) when the owner dies. `body` returns its exit code.
  // Any `preparation` runs before that, with the owner's privileges.
  static Child fork(const char* name, const std::optional<Account>& account, int orphan_signal,
                    const std::function<int()>& body, void (*preparation)() = nullptr);

  pid_t pid() const { return pid_; }
  void signal(int number) const;

  // True once all its threads have stopped, or it has ended.
  bool stop(protocol::Time deadline) const;
  // It stays a zombie, so its id is not reused before reap().
  std::optional<Ending> await_end(protocol::Time deadline) const;
  // Of a child that has ended. Kills and collects what it forked.
  void reap() const;

 private:
  explicit Child(pid_t pid) : pid_(pid) {}

  pid_t pid_;
};

// Closes every descriptor but stderr and `kept`.
void close_descriptors_except(std::span<const int> kept);

}  // namespace diemux::owner
