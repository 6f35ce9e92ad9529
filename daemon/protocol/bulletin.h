#pragma once

// The page that the owner writes and every other process may only read.

#include <array>
#include <atomic>
#include <cstdint>

#include "daemon/protocol/records.h"

namespace diemux::protocol {

struct SlotEvent {
  enum class Kind : std::uint32_t {
    kSwap,   // From pausing the old holder until the window has moved.
    kVisit,  // From the grant until the release.
  };
  Kind kind;
  std::uint32_t die;
  std::int64_t start_ns;
  std::int64_t end_ns;
};

struct Bulletin {
  struct Die {
    std::atomic<std::int32_t> pid;      // Of its worker, or 0.
    std::atomic<std::uint32_t> retire;  // 1 asks the worker to exit.
    std::atomic<std::uint64_t> swaps;   // Moves of the slot to this die. A guest's place has none.
  };

  std::atomic<std::uint32_t> holder{kNobody};
  std::atomic<std::uint64_t> swaps;
  std::atomic<std::int64_t> swap_ns;
  std::atomic<std::int64_t> longest_swap_ns;
  std::array<Die, kMaxPlaces> dies;
  std::atomic<std::uint64_t> probes;  // How often the server has been asked for a pulse.

  // Event n is at n % size, until it is overwritten.
  std::atomic<std::uint64_t> event_count;
  std::array<SlotEvent, 4096> events;
};

}  // namespace diemux::protocol
