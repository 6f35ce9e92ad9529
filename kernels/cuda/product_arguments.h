#pragma once

// The arguments and launch shapes of the kernels that multiply by weights or choose experts.

#include <cstdint>

#include "kernels/cuda/arguments.h"
#include "kernels/cuda/packing.h"
#include "kernels/ops/order.h"
#include "kernels/ops/row_functions.h"

namespace diemux::kernels::cuda {

static_assert(kUnitWeights == kUnitColumns && kBlockUnits == kSliceBlockUnits);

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
  std::uint32_t is_routed;  // The scores are the weights.
};

struct WeighExpertsArgs {
  const StepState* step;
  float* scores;
  const float* bias;
  const float* scales;
  Gating gating;
  std::uint32_t experts;
  std::uint32_t used;
  float factor;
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
  std::uint32_t adds;
};

// `gate` and `up` have a row for each choice.
struct ActivateExpertsArgs {
  const StepState* step;
  ChoiceArgs choice;
  float* gate;
  const float* up;
  const float* gate_bias;
  const float* up_bias;
  Activation activation;
  std::uint32_t width;
};

struct ExpertBiasArgs {
  const StepState* step;
  ChoiceArgs choice;
  const float* bias;
  float* output;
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

inline constexpr std::uint32_t kSliceWarps = 4;  // And tiles per block.
inline constexpr std::uint32_t kSliceBatchRows = 4;

struct SliceProduct {
  const std::uint8_t* tiles;
  const float* input;
  float* output;
  std::uint32_t units;
};

// grid.y counts the slices, and grid.z the batches of generated rows.
struct SlicesArgs {
  SliceProduct slices[kMaxTerms];
  const std::uint32_t* row_count;
  std::uint32_t rows;         // Of each matrix.
  std::uint32_t input_units;  // Between one row's input and the next.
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
