#pragma once

// Shares a stage's program among ranks. Pure. Every value is computed exactly as on one die.
//
//   attention              by whole KV heads, or else by query heads
//   delta net              by whole key heads
//   the product after them as OutputCut says
//   dense FFN              by the slices of order.h, and then summed; a narrow one by rows
//   experts                each by rows, in two halves with a gathering after each
//   embedding, head        by columns; by vocabulary, and the last rank draws the token
//   what feeds a Rescale   by rows, and then gathered
//   norms, routers         copied, and so is latent attention, which has one KV head
//
// Shares are as even as they can be, and the last rank's is never smaller than another's. With
// fewer heads than ranks, some have none.

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/ops/cut.h"
#include "kernels/ops/program.h"

namespace diemux::kernels {

// How ranks share the product that follows attention or the delta net.
enum class OutputCut : std::uint8_t {
  kByRows,  // Its input is gathered, and then its result.
  kUncut,   // Every rank computes all of it, which saves the second exchange.
  // Each multiplies its own heads' outputs, and one exchange sums the results. It is cut by rows
  // unless those heads are whole slices of order.h.
  kBySlices,
};
inline constexpr std::array kOutputCuts{OutputCut::kByRows, OutputCut::kUncut,
                                        OutputCut::kBySlices};

struct Division {
  std::uint32_t ranks = 1;
  bool has_peers = false;  // Ranks 2n and 2n + 1 write to each other's VRAM.
  OutputCut output_cut = OutputCut::kByRows;
  // What a full packet takes on a card's link, by which exchanges pace themselves. 0 if unknown.
  std::uint32_t packet_ns = 0;

  bool operator==(const Division&) const = default;
};

struct RankProgram {
  Program program;
  std::vector<Cut> cuts;             // For each tensor.
  std::vector<std::size_t> origins;  // For each operation, the one that it stems from or follows.
};

// For 2, 4 or 8 ranks. Throws std::invalid_argument if other attention or a delta net does not
// directly follow the projections that feed it.
RankProgram rank_of(const Program& whole, const Division& division, std::uint32_t rank);

}  // namespace diemux::kernels
