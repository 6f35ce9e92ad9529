#pragma once

// What one die computes for a step: a list of operations over weights and activation buffers.
// Backends implement the operations and know no architecture.
//
// Below, N(x, w) = w * x / sqrt(mean(x^2) + epsilon), and all arithmetic is F32.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "kernels/ops/exchange.h"
#include "kernels/quant/type.h"

namespace diemux::kernels {

using TensorId = std::int32_t;  // An index into Program::tensors.
using BufferId = std::int32_t;  // An index into Program::buffer_widths.
inline constexpr std::int32_t kNone = -1;

// The buffer that passes from die to die.
inline constexpr BufferId kResidual = 0;

// Matrices are uploaded, and kept by a GPU, in groups of this many rows.
inline constexpr std::uint32_t kTileRows = 32;
inline constexpr std::uint32_t kMaxHeadSize = 256;
inline constexpr std::uint32_t kMaxExperts = 512;
inline constexpr std::uint32_t kMaxExpertsUsed = 16;
inline constexpr std::uint32_t kConvTaps = 4;

enum class TensorUse : std::uint32_t {
  kMatrix,  // Any type, with `columns` a multiple of 32. The backend may repack it.
  kVector,  // One F32 row of any length, kept as it is.
};

struct Tensor {
  TensorUse use = TensorUse::kMatrix;
  QuantType type = QuantType::kF32;
  std::uint32_t columns = 0;
  std::uint32_t rows = 1;
  std::uint32_t experts = 1;  // Matrices in the stack. With several, `rows` is a multiple of 32.
};

// output = the row of `table` for the token.
struct Embed {
  TensorId table = kNone;
  BufferId output = kResidual;
};

enum class Combine : std::uint32_t {
  kStore,  // buffer = y
  kAdd,    // buffer += y
  kGate,   // buffer = silu(buffer) * y
  // buffer = y, summed as one of order.h's slices of a wider matrix. It is alone in its operation,
  // without a norm, a bias or a scale.
  kSlice,
};

struct Projection {
  TensorId weight = kNone;
  BufferId output = kNone;  // As wide as `weight` has rows, and never the operation's input.
  Combine combine = Combine::kStore;
  TensorId bias = kNone;
  BufferId sigmoid_scale = kNone;  // One wide.
};

// With h = N(input, norm), or the input itself without a norm, and for each projection in order:
// y = (weight * h + bias) * sigmoid(sigmoid_scale), combined into its output.
// Two projections share an output only as a kStore followed at once by a kGate.
struct Project {
  BufferId input = kNone;
  TensorId norm = kNone;
  float epsilon = 0;
  std::uint32_t count = 0;
  std::array<Projection, 4> projections{};
};

enum class RopePairs : std::uint32_t {
  kAdjacent,  // (2i, 2i + 1)
  kHalves,    // (i, i + rotary_size / 2)
};

// Causal attention over this operation's own KV pages. Per head: normalise q and k if there are
// norms, rotate them, store k and v, then softmax(q . k * score_scale()) . v over the stored
// (so rounded) keys and values. Query head j reads KV head j / (heads / kv_heads).
struct Attention {
  BufferId query = kNone;  // If `gated`, each head's query is followed by as many gate values.
  BufferId key = kNone;
  BufferId value = kNone;
  BufferId output = kNone;  // Multiplied by sigmoid(gate) if `gated`.
  std::uint32_t heads = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_size = 0;  // A multiple of 8, or of 32 for a Q8_0 cache.
  std::uint32_t gated = 0;
  TensorId query_norm = kNone;
  TensorId key_norm = kNone;
  float epsilon = 0;
  // rotary_size / 2 values. Pair i turns by the F32 product position * frequencies[i].
  TensorId frequencies = kNone;
  std::uint32_t rotary_size = 0;
  RopePairs pairs = RopePairs::kAdjacent;
  float score_factor = 1;

  float score_scale() const { return score_factor / std::sqrt(static_cast<float>(head_size)); }
};

// The gated delta rule over this operation's own recurrent states, which are zero at position 0.
//   c = silu(causal convolution of qkv), split into key_heads q, key_heads k and value_heads v
//   q and k are divided by sqrt(sum(x^2) + epsilon); value head j uses those of head j % key_heads
//   S *= exp(decay * softplus(alpha + alpha_bias));  S += k (sigmoid(beta) * (v - S'k))'
//   output = N(S'q / sqrt(head_size), norm) * silu(gate)
struct DeltaNet {
  BufferId qkv = kNone;
  BufferId gate = kNone;
  BufferId alpha = kNone;
  BufferId beta = kNone;
  BufferId output = kNone;
  std::uint32_t key_heads = 0;
  std::uint32_t value_heads = 0;
  std::uint32_t head_size = 0;   // 32, 64 or 128.
  TensorId convolution = kNone;  // [channel][kConvTaps]; the last tap takes the current token.
  TensorId decay = kNone;
  TensorId alpha_bias = kNone;
  TensorId norm = kNone;
  float epsilon = 0;
};

// With h = N(residual, norm): residual += sum of p * down * (silu(gate * h) * (up * h)) over the
// `used` experts with the highest scores (the lower index wins a tie), p being the softmax of
// those scores alone.
//
// A rank runs it in two halves, and `hidden` then holds silu(gate * h) * (up * h) for each choice.
// The first has no `down`. The second has nothing else, and adds to `output`.
struct Experts {
  BufferId scores = kNone;
  TensorId norm = kNone;
  float epsilon = 0;
  std::uint32_t used = 0;
  TensorId gate = kNone;
  TensorId up = kNone;
  TensorId down = kNone;
  BufferId hidden = kNone;
  BufferId output = kResidual;
};

// For each row whose output is wanted: logits = weight * N(residual, norm), then a token is drawn
// as sampling.h describes. The last operation of the last stage.
struct Predict {
  TensorId norm = kNone;
  float epsilon = 0;
  TensorId weight = kNone;
  // With ranks, `weight` is one's share of the vocabulary, and the last draws.
  Shares shares{};
  std::uint32_t tells_all_ranks = 0;  // What it drew, for a drafter.
};

// The input of an MTP head: output = N(embedding, embedding_norm), then N(h, hidden_norm).
// h = N(trunk, trunk_norm) for the model's row at that position. From the second pass on there is
// no such row, and h = N(residual, own_norm) from the pass before.
struct Join {
  BufferId embedding = kNone;
  BufferId trunk = kNone;
  BufferId output = kNone;
  TensorId embedding_norm = kNone;
  TensorId hidden_norm = kNone;
  TensorId trunk_norm = kNone;
  TensorId own_norm = kNone;
  float epsilon = 0;
};

enum class ExchangeKind : std::uint32_t {
  kTake,    // part = this rank's share of whole. No other rank takes part.
  kGather,  // whole = every rank's part
  kSum,     // whole += every rank's terms, which are order.h's slices; part = its share of that
};

// All ranks of a stage have the same exchanges, apart from kTake.
struct Exchange {
  ExchangeKind kind = ExchangeKind::kGather;
  Shares shares{};
  BufferId part = kNone;  // Stays so if the rank has no share.
  BufferId whole = kNone;
  std::array<BufferId, kMaxTerms> terms{kNone, kNone, kNone, kNone};
  std::uint32_t follows_state = 0;  // On some rank, it directly follows Attention or DeltaNet.
};

using Operation =
    std::variant<Embed, Project, Attention, DeltaNet, Experts, Predict, Join, Exchange>;

// Q8_0 keeps 32 values as round(x / d), halves away from zero, with d = max|x| / 127 in F16.
enum class KvType : std::uint32_t { kF16, kF32, kQ8_0 };

// The sizes of the pools that a die allocates once. All stages of a model have the same.
struct Capacity {
  KvType kv_type = KvType::kF16;
  std::uint32_t kv_pages = 0;      // Of kPageTokens each, in every Attention.
  std::uint32_t states = 0;        // Live states and snapshots, in every DeltaNet.
  std::uint32_t context = 0;       // The longest sequence.
  std::uint32_t step_rows = 0;     // The most rows in a step; at least kMaxSpans.
  std::uint32_t step_outputs = 0;  // The most outputs in a step; from kMaxSpans to step_rows.
  std::uint32_t journal_rows = 0;  // That a state's entry holds when it serves as a journal.
};

// A row of a journal is the row's qkv, alpha and beta. At least 13 fit in place of a state.
std::uint32_t most_journal_rows(const DeltaNet& net);

// A second, small model on the last stage, from Embed to Predict: see drafting.h. It uses the
// program's tensors and buffers, but to its operations kResidual and `residual` have changed
// places.
struct Drafter {
  BufferId residual = kNone;
  std::vector<Operation> operations;  // Empty if there is no drafter.
};

// One of the dies that share a stage: see ranks.h.
struct Rank {
  std::uint32_t index = 0;
  std::uint32_t count = 1;
  std::uint32_t has_peer = 0;
  std::uint32_t link_sharers = 1;  // The most of the stage's ranks on one card. Only for costs.
  // How long it waits for another in an exchange, by RowKind.
  std::array<std::uint32_t, 2> patience_ms{30'000, 30'000};

  bool is_last() const { return index + 1 == count; }
};

// Stage 0 starts with Embed; a later stage receives the residual from the one before. The last
// stage ends with Predict; an earlier one hands the residual on.
struct Program {
  std::uint32_t stage = 0;
  std::uint32_t stage_count = 1;
  Rank rank;
  Capacity capacity;
  std::vector<Tensor> tensors;
  std::vector<std::uint32_t> buffer_widths;  // F32 values per row.
  std::vector<Operation> operations;
  Drafter drafter;

  bool has_drafter() const { return !drafter.operations.empty(); }
  // Among all of the model's dies.
  std::uint32_t die() const { return first_die() + rank.index; }
  std::uint32_t first_die() const { return stage * rank.count; }
};

std::uint32_t vocabulary_of(const Program& program, const Predict& predict);

// The drafter as a whole program of its own. It needs one.
Program drafter_of(const Program& program);
// These two take such a program.
bool looks_ahead(const Program& drafter);
// Following needs only the operations up to the last one that keeps anything, on any rank.
std::size_t following_operations(const Program& drafter);

// The memory that a backend allocates for a program.
struct Footprint {
  std::uint64_t weight_bytes = 0;
  std::uint64_t kv_bytes = 0;
  std::uint64_t state_bytes = 0;
  std::uint64_t scratch_bytes = 0;

  std::uint64_t total() const { return weight_bytes + kv_bytes + state_bytes + scratch_bytes; }
};

// Throws std::invalid_argument, naming the operation, unless every id and shape agrees.
void validate(const Program& program);

std::vector<std::byte> serialize(const Program& program);
// Throws std::invalid_argument unless the bytes hold a valid program.
Program deserialize(std::span<const std::byte> bytes);

}  // namespace diemux::kernels
