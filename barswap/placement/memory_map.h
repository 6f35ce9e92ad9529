#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "barswap/topology/board.h"

namespace diemux::barswap {

struct Claim {
  Range range;
  std::string owner;  // "System RAM", "0000:00:19.0"
};

// The addresses that a layout could use: the root windows, less the claims. What the dies and their
// bridges hold now is not a claim, since the module moves them.
struct MemoryMap {
  std::vector<Range> root_windows;  // Of the dies' root bus. Empty if unknown.
  std::vector<Claim> claims;

  // In address order.
  std::vector<Range> free_ranges() const;
};

// From the text of /proc/iomem, which shows addresses to root alone.
MemoryMap map_from_iomem(const Board& board, std::string_view iomem);

// For a machine that is elsewhere: from its boot messages and its devices. A dump shows no BAR
// sizes, so those are guessed from their alignment.
MemoryMap map_from_boot_log(const Board& board, std::string_view log);

// This machine's.
MemoryMap read_memory_map(const Board& board);

}  // namespace diemux::barswap
