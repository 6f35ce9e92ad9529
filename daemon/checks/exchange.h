#pragma once

// Whether two dies can be the ranks of a stage, and how fast they exchange.

#include <stdexcept>

#include "daemon/rig/group.h"

namespace diemux::checks {

// The dies are sound, but this way between them is of no use.
class NoExchange : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// As kernels::Links has them.
struct LinkSpeed {
  double bytes_per_s = 0;
  double latency_s = 0;
};

inline constexpr std::uint64_t kExchangeCheckBytes = std::uint64_t{16} << 20;

// Replaces both dies' programs. Throws NoExchange, or kernels::DieError if either die fails.
LinkSpeed check_exchange(rig::Group& group, rig::Member& first, rig::Member& second,
                         bool with_peer_writes, std::span<std::byte> memory);

}  // namespace diemux::checks
