#include "daemon/owner/supervisor.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>

#include "barswap/posix/fd.h"

namespace diemux::owner {

using protocol::Clock;

Supervisor::Supervisor() {
  const char* socket = std::getenv("NOTIFY_SOCKET");
  if (socket == nullptr) return;
  socket_ = socket;
  const char* watchdog = std::getenv("WATCHDOG_USEC");
  const std::uint64_t us = watchdog != nullptr ? std::strtoull(watchdog, nullptr, 10) : 0;
  if (us == 0) return;
  // Most of the manager's patience is left for the owner's longest waits.
  interval_ = std::chrono::microseconds(std::clamp<std::uint64_t>(us / 4, 1000, 10'000'000));
  next_ = Clock::now();
}

void Supervisor::notify(std::string_view state) const {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (socket_.empty() || socket_.size() >= sizeof address.sun_path) return;
  socket_.copy(address.sun_path, socket_.size());
  if (socket_.front() == '@') address.sun_path[0] = '\0';
  const posix::Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + socket_.size());
}

protocol::Time Supervisor::keep_alive() {
  if (next_ == protocol::kNever || Clock::now() < next_) return next_;
  notify("WATCHDOG=1");
  return next_ = Clock::now() + interval_;
}

}  // namespace diemux::owner
