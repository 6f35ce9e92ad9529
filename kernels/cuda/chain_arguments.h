#pragma once

// The arguments and shared memory of the two kernels that run a chain of products: `matvec` for one
// generated row, and `mixture` for the experts of several.

#include <cstdint>

#include "kernels/cuda/product_arguments.h"

namespace diemux::kernels::cuda {

enum class PartRole : std::uint32_t {
  kPlain,
  kChoosesExperts,  // A ticket for each row, and no product.
  kEachExpert,      // Into an output row for each choice.
  kSumsExperts,     // A block's warps share out the choices, each with its own input row.
};

// A multiprocessor would take longer over a tile of F32 than memory takes over a whole router.
inline constexpr std::uint32_t kRouterTileTickets = 2;

// It has `blocks` of its link's tickets, from segment.first_block on.
struct ChainPart {
  Segment segment;
  const float* input;
  const float* norm;
  const float* addend;  // For kSumsExperts, if not null: added after them.
  FormatId format;
  PartRole role;
  float epsilon;
  std::uint32_t units;
  std::uint32_t tiles;  // Of one expert.
  std::uint32_t tile_bytes;
  std::uint32_t record_bytes;
  std::uint32_t block_scales_bytes;
  std::uint32_t passes;
  std::uint32_t panel_units;   // What a warp can keep in shared memory: whole pairs of groups.
  std::uint32_t warp_slices;   // One, except in kSumsExperts.
  std::uint32_t expert_terms;  // How many of the warps' totals kSumsExperts adds.
  std::uint32_t blocks;
  std::uint32_t tile_stride;     // Between a ticket's tiles.
  std::uint32_t ticket_rows;     // Of each tile. A router's tile has kRouterTileTickets.
  std::uint32_t awaited;         // How many tickets must be done before its inputs are there.
  std::uint32_t prefetch_bytes;  // Of each warp's first weights.
};

// Enough for all that lies between two layers' attention.
inline constexpr std::uint32_t kMaxParts = 13;

// Parts that need nothing of each other, and wait for the link before.
struct ChainLink {
  std::uint32_t first_part;
  std::uint32_t tickets;
  std::uint32_t first_seats;  // Bit n: the nth block of each multiprocessor draws before others.
};

// One for each of grid.y. Zero between launches.
struct Progress {
  std::uint32_t drawn[kMaxParts];  // Of each link's tickets.
  std::uint32_t done;              // Of all tickets.
  std::uint32_t chosen;            // Of the tickets that choose experts.
  std::uint32_t blocks_gone;
  std::uint32_t choosers_arrived;
  std::uint32_t batch_count;
};

// An expert, and a batch of the generated rows that chose it.
struct alignas(8) ExpertUsers {
  std::uint16_t expert;
  std::uint16_t count;
  std::uint8_t users[kExpertBatchRows];  // row * kRouteMaxUsed + its place among the row's choices
};
static_assert(sizeof(ExpertUsers) <= sizeof(ExpertBatch));  // They take turns with their VRAM.

struct ChainArgs {
  const std::uint32_t* row_count;   // Null for one row that is computed whatever the step holds.
  const std::uint32_t* input_rows;  // Null if row i reads input row i.
  Progress* progress;
  ExpertUsers* batches;
  std::uint32_t most_rows;  // That a block takes together.
  std::uint32_t link_count;
  ChainLink links[kMaxParts];
  ChoiceArgs choice;
  ChainPart parts[kMaxParts];
};

// ---- Shared memory

// Whether a block is to draw from a link's tickets.
enum class Drawing : std::uint32_t { kNo, kNextTime, kYes };

// It begins the shared memory of both kernels.
struct alignas(16) ChainMemory {
  ChainPart part;  // From here, ptxas cannot hoist it into registers.
  std::uint32_t first_tile;
  std::uint32_t link;
  std::uint32_t tickets[kMaxParts];
  Drawing drawing[kMaxParts];
};

// What a warp multiplies in one pass over a tile. A second pass is for the gated matrix, or for
// the experts after the eighth.
struct alignas(8) MatvecPass {
  std::uint32_t tiles_before;  // Those of earlier experts.
  std::uint32_t input_row;
  float weight;
  std::uint32_t expert_slice;
  std::uint32_t first_unit;
  std::uint32_t end_unit;
};

// The most of the warps' totals that go into one result.
inline constexpr std::uint32_t kMostTerms = 2 * kSlices;

// Then come the format's table, the warps' panels and their totals, or else a ChoiceMemory.
struct alignas(16) MatvecMemory {
  ChainMemory chain;
  MatvecPass passes[kMostTerms];
  float squares[kSlices];
};

// What a warp of `mixture` is doing, for which it has no registers to spare.
struct alignas(8) MixtureJob {
  // The block's item: a tile for one batch, or for all of them where the part sums experts.
  std::uint32_t batch;
  std::uint32_t tile;
  std::uint32_t is_first;
  std::uint32_t number;  // Among the item's jobs.
  const std::uint8_t* weights;
  std::uint32_t end_unit;
  std::uint32_t rows;
  std::uint32_t input_starts[kExpertBatchRows];  // In quads.
};

// Then come the format's table and each row's totals, or else a ChoiceMemory or a GroupingMemory.
struct alignas(16) MixtureMemory {
  static constexpr std::uint32_t kMostChoices = kMaxDecodeRows * kRouteMaxUsed;
  ChainMemory chain;
  float staged[kBlockWarps][2][kGroupUnits][kStagedUnitFloats];
  float scales[kUnitWeights];  // Of the format's activations.
  float squares[kMaxDecodeRows][kSlices];
  MixtureJob jobs[kBlockWarps];
  std::uint32_t slice_starts[kSlices + 1];
  Choice choices[kMostChoices];
  ExpertUsers batches[kMostChoices];
  std::uint32_t batch_count;
  std::uint32_t row_count;
  std::uint32_t batch_stride;  // With the part's tile_stride, the way to the next item.
  std::uint32_t item_jobs;
  std::uint32_t batch_jobs_log2;
  // The format's.
  float total_scale;
  std::uint32_t table_words;
};

struct GroupingMemory {
  std::uint32_t user_counts[kRouteMaxExperts];
  std::uint8_t batches[kRouteMaxExperts][kMaxDecodeRows / kExpertBatchRows];
  std::uint32_t batch_count;
};
static_assert(sizeof(GroupingMemory) <= sizeof(ChoiceMemory));

}  // namespace diemux::kernels::cuda
