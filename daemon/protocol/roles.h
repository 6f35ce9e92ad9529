#pragma once

// What the owner leaves with a process that it has forked and stripped of its privileges.

#include <cstdint>

#include "barswap/posix/fd.h"
#include "daemon/protocol/channel.h"

namespace diemux::protocol {

struct ServerStart {
  Channel control;
  posix::Fd bulletin;
  posix::Fd unix_listener;  // Each is empty unless it was asked for.
  posix::Fd tcp_listener;
};

struct WorkerStart {
  std::uint32_t die = 0;
  std::uint32_t member = 0;  // Its place among the group's dies.
  std::uint32_t member_count = 0;
  bool exclusive = false;  // There is a slot: every ring of the doorbell needs a Release.
  Channel owner;
  posix::Fd bulletin;
  posix::Fd region;
  Bell doorbell;
  Bell replies;  // Wakes the server.
};

}  // namespace diemux::protocol
