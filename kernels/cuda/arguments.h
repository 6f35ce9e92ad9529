#pragma once

// Each kernel's one argument, and the launch shapes that a kernel and the host must agree on.
// Pointers are device addresses. Whatever changes from step to step is read from `StepState`, so a
// graph's arguments never change.

#include <cstdint>

#include "kernels/ops/exchange.h"
#include "kernels/ops/order.h"
#include "kernels/ops/standby.h"
#include "kernels/ops/step.h"

namespace diemux::kernels::cuda {

inline constexpr std::uint32_t kWarpLanes = 32;
// The block size of every kernel that has no other here.
inline constexpr std::uint32_t kBlockThreads = 256;
inline constexpr std::uint32_t kBlockWarps = kBlockThreads / kWarpLanes;

// ---- The step

struct Row {
  std::uint32_t position;
  std::uint32_t first_page;
  std::uint32_t state;
  std::uint32_t span;
};

// The die's copy of the step under way. The counts in `control` are zero if the step failed.
struct StepState {
  std::uint32_t number;
  StepStatus status;
  std::uint32_t partial_checksum;  // Zero between kernels, like every `arrivals`.
  std::uint32_t arrivals;
  std::uint32_t is_dismissed;  // From a wait that ended its order, until that step ends.
  std::uint32_t ended_order;
  StepControl control;  // Followed by its lists.
};

DIEMUX_PORTABLE const std::uint32_t* tokens_of(const StepState* step) {
  return reinterpret_cast<const std::uint32_t*>(step + 1);
}
DIEMUX_PORTABLE const std::uint16_t* pages_of(const StepState* step) {
  return reinterpret_cast<const std::uint16_t*>(tokens_of(step) + step->control.token_count);
}

struct HostRing {
  std::uint8_t* base;
  RingLayout layout;
};

DIEMUX_PORTABLE std::uint8_t* mailbox_of(const HostRing& ring, std::uint32_t number) {
  return ring.base + number % ring.layout.depth * ring.layout.mailbox_bytes;
}

struct AwaitArgs {
  HostRing ring;
  StepState* step;
  StandbyWords* words;
  std::uint32_t stage;
  std::uint32_t order;
  std::uint32_t patience_ns;
};

struct ReceiveControlArgs {
  HostRing ring;
  StepState* step;
  Row* rows;
  std::uint32_t* output_rows;
  std::uint32_t stage;
  RowKind kind;            // What this graph computes,
  std::uint32_t max_rows;  // for how many rows,
  std::uint32_t has_runs;  // and whether they may depend on each other.
};

struct DraftArgs {
  StepState* step;
  Row* rows;
  std::uint32_t* output_rows;
  const Prediction* predictions;
  std::uint32_t looks_ahead;
};

struct JoinArgs {
  const StepState* step;
  const float* embedding;
  const float* trunk;
  const float* own;
  float* output;
  const float* embedding_norm;
  const float* hidden_norm;
  const float* trunk_norm;
  const float* own_norm;
  std::uint32_t width;
  float epsilon;
};

struct HandOffArgs {
  HostRing ring;
  StepState* step;
  std::uint32_t* data;  // The residual, or the predictions.
  std::uint32_t stage;
  std::uint32_t is_predictions;
};

struct Pool {
  std::uint8_t* base;
  std::uint32_t entry_bytes;  // A multiple of 16.
  StateAction copied_by;
};

struct StateCommandsArgs {
  const StepState* step;
  const Pool* pools;
  std::uint32_t pool_count;
};

// ---- Ranks

struct ExchangeState {
  Postbox* inbox;  // Both are null until the peers are linked.
  Postbox* peers_inbox;
  std::uint32_t steps[kChannels];   // In which each channel last ran,
  std::uint32_t counts[kChannels];  // and its rounds there.
};

// What a transfer has a row for.
enum class TransferRows : std::uint32_t { kRows, kOutputs, kPredictions };

struct ExchangeArgs {
  Transfer transfer;
  TransferRows rows;
  std::uint32_t patience_ms;
  StepState* step;
  ExchangeState* state;
  Postbox* outboxes;
  const std::uint32_t* void_until;
  const std::uint8_t* first_marks;  // The first rank's in the first mailbox.
  std::uint64_t mailbox_bytes;
  std::uint32_t depth;
};

struct TakeArgs {
  const StepState* step;
  const float* from;
  float* to;
  std::uint32_t from_width;
  std::uint32_t width;
};

struct FloorArgs {
  const StepState* step;
  const Row* rows;
  const std::uint32_t* output_rows;
  const float* logits;
  float* floors;
  std::uint32_t count;  // Of each output's logits.
};

// ---- Weights

struct RepackArgs {
  const std::uint8_t* source;
  std::uint8_t* tiles;
  std::uint32_t row_bytes;
  std::uint32_t units;
  std::uint32_t rows;
};

struct EmbedArgs {
  const StepState* step;
  const std::uint8_t* tiles;
  float* output;
  std::uint32_t units;
};

// ---- Attention

inline constexpr std::uint32_t kAttentionMaxHeadSize = 256;
inline constexpr std::uint32_t kGeneralMaxKeySize = 576;
inline constexpr std::uint32_t kDecodeTileKeys = 64;
inline constexpr std::uint32_t kPrefillTile = 64;  // Queries, keys and dimensions alike.

struct AttentionArgs {
  const StepState* step;
  const Row* rows;
  const float* query;
  const float* key;
  const float* value;
  float* output;
  const float* query_norm;
  const float* key_norm;
  const float* frequencies;
  std::uint8_t* pages;
  float* scratch;  // Prefill: the rotated queries. Decode: each split's partial result.
  std::uint32_t* arrivals;
  std::uint32_t plane_bytes;  // One head's keys, or values, in one page.
  std::uint32_t heads;
  std::uint32_t kv_heads;
  std::uint32_t head_size;
  std::uint32_t rotary_size;
  std::uint32_t rotates_halves;
  std::uint32_t gated;
  float epsilon;
  float score_scale;
};

// For any attention that the plain kernels cannot do.
struct GeneralAttentionArgs : AttentionArgs {
  const float* query_tail;
  const float* key_tail;
  const float* sinks;
  float* queries;  // Ready to be multiplied.
  std::uint32_t key_size;
  std::uint32_t planes;      // Of a KV head: 1 if its keys are its values.
  std::uint32_t window;      // The largest value for none.
  std::uint32_t ring_pages;  // Of each state, or 0 if the step lists the pages.
  std::uint32_t sees_whole_span;
  std::uint32_t normalises_values;
  float temperature;
  std::uint32_t temperature_period;
};

// How a generated row's positions are shared out, by the query heads that a block takes. This sets
// the order of the sums, so it must not depend on how many KV heads a die has.
DIEMUX_PORTABLE std::uint32_t most_splits(std::uint32_t block_heads) {
  return block_heads == 1 ? 4 : 19;
}
DIEMUX_PORTABLE std::uint32_t least_split_tiles(std::uint32_t block_heads) {
  return block_heads == 1 ? 4 : block_heads == 4 ? 2 : 1;
}

// A split's partial result for one head: its weighted values, then its highest score and its sum.
DIEMUX_PORTABLE std::uint32_t partial_floats(std::uint32_t head_size) {
  return head_size + 4;
}

// ---- Delta net

inline constexpr std::uint32_t kConvHistory = 4;
inline constexpr std::uint32_t kDeltaColumnLanes = 4;   // Threads that share a state column.
inline constexpr std::uint32_t kDeltaScanColumns = 32;  // Per block, in prefill.

// A state is the heads' matrices, then the convolution's inputs at each position % kConvHistory.
struct DeltaNetArgs {
  const StepState* step;
  const Row* rows;
  const float* qkv;
  const float* gate;
  const float* alpha;
  const float* beta;
  float* output;
  const float* convolution;
  const float* decay;
  const float* alpha_bias;
  const float* norm;
  float* states;
  float* convolved;  // Prefill only.
  std::uint32_t* arrivals;
  std::uint32_t journal_rows;
  std::uint32_t state_floats;
  std::uint32_t key_heads;
  std::uint32_t value_heads;
  float epsilon;
  std::uint32_t adjacent_values;  // How many neighbouring value heads have one key head.
  HeadOrder output_order;
};

// ---- Sampling and probes

inline constexpr std::uint32_t kSampleThreads = 1024;

struct Candidate {
  std::uint32_t token;
  float logit;
};

struct SampleArgs {
  HostRing ring;
  const StepState* step;
  const Row* rows;
  const std::uint32_t* output_rows;
  const float* logits;
  float* adjusted;        // A row of the vocabulary for each block,
  Candidate* candidates;  // and another.
  Prediction* predictions;
};

struct MarkArgs {
  std::uint32_t* mark;
  std::uint32_t value;
};

struct PatternArgs {
  std::uint32_t* words;
  std::uint64_t count;
  std::uint32_t* errors;  // One for each block.
  std::uint32_t seed;
};

inline constexpr std::uint32_t kReadBlockBytes = 64 << 10;

struct ReadArgs {
  const std::uint32_t* words;
  std::uint32_t* sums;  // One for each block.
};

inline constexpr std::uint32_t kFmaChains = 16;

struct FmaArgs {
  float* sink;
  std::uint32_t rounds;  // Each is kFmaChains * kFmaChains FMAs a thread.
};

}  // namespace diemux::kernels::cuda
