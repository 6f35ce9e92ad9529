#pragma once

// What the owner leaves with a process that it has forked and stripped of its privileges.

#include <cstdint>
#include <vector>

#include "barswap/posix/fd.h"
#include "daemon/protocol/channel.h"
#include "daemon/protocol/records.h"

namespace diemux::protocol {

inline constexpr std::uint64_t kNotebookBytes = 256 << 10;

// Workers that have outlived the server that started them.
struct KeptGroup {
  std::vector<std::uint32_t> dies;     // Their places.
  std::vector<posix::Fd> descriptors;  // As that server got them.
  std::vector<DieNews> losses;         // That server may have died with the news.
};

struct ServerStart {
  Channel control;
  posix::Fd bulletin;
  posix::Fd doorbell;       // An eventfd, which the owner rings with each probe.
  posix::Fd unix_listener;  // Each is empty unless it was asked for.
  posix::Fd tcp_listener;

  std::uint32_t restarts = 0;  // How many servers came before this one.
  posix::Fd notebook;          // Shared memory that they all get, and the owner never reads.
  std::vector<KeptGroup> kept_groups;
};

struct WorkerStart {
  std::uint32_t die = 0;
  std::uint32_t place = 0;
  std::uint32_t member = 0;  // Its number among the group's dies.
  std::uint32_t member_count = 0;
  bool exclusive = false;  // There is a slot: every ring of the doorbell needs a Release.
  Channel owner;
  posix::Fd bulletin;
  posix::Fd region;
  Bell doorbell;
  Bell replies;  // Wakes the server.
};

}  // namespace diemux::protocol
