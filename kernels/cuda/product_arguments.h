#pragma once

// The arguments and launch shapes of the kernels that multiply by weights or choose experts.

#include <cstdint>

#include "kernels/cuda/arguments.h"
#include "kernels/cuda/order.h"

namespace diemux::kernels::cuda {

// ---- Choosing experts

inline constexpr std::uint32_t kRouteMaxExperts = 512;
inline constexpr std::uint32_t kRouteMaxUsed = 16;
inline constexpr std::uint32_t kExpertBatchRows = 4;

struct Choice {
  std::uint32_t expert;
  std::uint32_t slice;  // See order.h.
  float weight;
};

struct ChoiceArgs {
  const float* scores;
  Choice* choices;
  std::uint32_t experts;
  std::uint32_t used;
};

// In shared memory.
struct alignas(16) ChoiceMemory {
  static constexpr std::uint32_t kFinalists = kRouteMaxExperts / kWarpLanes * kRouteMaxUsed;
  std::uint32_t keys[kRouteMaxExperts];
  std::uint32_t finalists[kFinalists];
  std::uint32_t finalist_experts[kFinalists];
  std::uint32_t chosen[kRouteMaxUsed];
};

// Consecutive entries of a list of choices sorted by expert.
struct ExpertBatch {
  std::uint32_t expert;
  std::uint32_t first;
  std::uint32_t count;  // Zero for a batch that this step does not need.
};

struct RouteArgs {
  const StepState* step;
  ChoiceArgs choice;
  std::uint32_t* sorted_choices;
  ExpertBatch* batches;
  std::uint32_t batch_count;
};

struct SumExpertsArgs {
  const StepState* step;
  ChoiceArgs choice;
  const float* outputs;
  float* residual;
  std::uint32_t width;
};

// ---- Products

enum class Epilogue : std::uint32_t { kStore, kAdd, kGate };

// One of a launch's matrices, and where its product goes.
struct Segment {
  const std::uint8_t* tiles;
  const std::uint8_t* gated_tiles;  // A second matrix, applied next with kGate.
  float* output;
  const float* bias;
  const float* sigmoid_scale;
  std::uint32_t rows;
  Epilogue epilogue;
  std::uint32_t first_block;  // The largest value for an unused segment.
};

inline constexpr std::uint32_t kMaxSegments = 4;

// A warp of matvec covers four units at a time: a group.
inline constexpr std::uint32_t kGroupUnits = 4;
// In shared memory: 32 activations, the sums of their two halves, and padding to other banks.
inline constexpr std::uint32_t kStagedUnitFloats = 36;

// What a warp prefetches with one instruction.
inline constexpr std::uint32_t kPrefetchBytes = 1024;
// On an H100, whose cache has room for more, more was slower.
inline constexpr std::uint32_t kMostPrefetchBytes = 4 * kPrefetchBytes;

enum class PartRole : std::uint32_t {
  kPlain,
  kChoosesExperts,  // One ticket, and no product.
  kEachExpert,      // Ticket t computes the row's choice t % used, into that choice's output row.
  kSumsExperts,     // A block's warps share out the row's choices, each with its own input row.
};

// A multiprocessor would take longer over a tile of F32 than memory takes over a whole router.
inline constexpr std::uint32_t kRouterTileTickets = 2;

// It has `blocks` of its link's tickets, from segment.first_block on.
struct MatvecPart {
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
  std::uint32_t passes;
  std::uint32_t panel_units;   // What a warp can keep in shared memory: whole pairs of groups.
  std::uint32_t warp_slices;   // One, except in kSumsExperts.
  std::uint32_t expert_terms;  // How many of the warps' totals kSumsExperts adds.
  std::uint32_t blocks;
  std::uint32_t tile_stride;     // Between a ticket's tiles.
  std::uint32_t ticket_rows;     // Of each tile. A router's tile has kRouterTileTickets.
  std::uint32_t awaited;         // How many tickets must be done before its inputs are there.
  std::uint32_t prefetch_bytes;  // Of its first weights, by each warp.
};

// Enough for all that lies between two layers' attention.
inline constexpr std::uint32_t kMaxParts = 13;

// Parts that need nothing of each other, and wait for the link before.
struct MatvecLink {
  std::uint32_t first_part;
  std::uint32_t tickets;
};

// Of one row. Zero between launches.
struct Progress {
  std::uint32_t drawn[kMaxParts];  // Of each link's tickets.
  std::uint32_t done;              // Of all tickets.
  std::uint32_t has_chosen;
  std::uint32_t blocks_gone;
};

struct MatvecArgs {
  const std::uint32_t* row_count;   // Null for one row that is computed whatever the step holds.
  const std::uint32_t* input_rows;  // Null if row i reads input row i.
  Progress* progress;
  std::uint32_t link_count;
  MatvecLink links[kMaxParts];
  ChoiceArgs choice;
  MatvecPart parts[kMaxParts];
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

// In shared memory. Then come the format's table, the warps' panels and their totals, or else
// a ChoiceMemory.
struct alignas(16) MatvecMemory {
  MatvecPass passes[2 * kSlices];
  float squares[kSlices];
  MatvecPart part;  // With the row's own output. From here, ptxas cannot hoist it into registers.
  std::uint32_t first_tile;
  std::uint32_t link;
  std::uint32_t ticket;
};

// Matrices of one type, multiplied by one input.
struct MatvecRowsArgs {
  Segment segments[kMaxSegments];
  const std::uint32_t* row_count;
  const std::uint32_t* input_rows;  // Null if row i reads input row i.
  const float* input;
  const float* norm;
  float epsilon;
  std::uint32_t units;
};

inline constexpr std::uint32_t kExpertProductWarps = 4;

// Choice c reads input row c / choices_per_input and writes output row c.
struct ExpertProductArgs {
  Segment segment;
  const float* input;
  const ExpertBatch* batches;
  const std::uint32_t* sorted_choices;
  std::uint64_t expert_bytes;
  std::uint32_t units;
  std::uint32_t choices_per_input;
};

inline constexpr std::uint32_t kMatmulThreads = 128;   // And weight rows per block.
inline constexpr std::uint32_t kMatmulMostRows = 128;  // Of activations, per block.

struct MatmulArgs {
  Segment segments[kMaxSegments];
  const StepState* step;
  const float* input;
  float* branches[2];  // For a kAdd product, which is alone: room for two more of its outputs.
  std::uint32_t units;
};

struct NormArgs {
  const StepState* step;
  const float* input;
  const float* weight;
  float* output;
  std::uint32_t width;
  float epsilon;
};

}  // namespace diemux::kernels::cuda
