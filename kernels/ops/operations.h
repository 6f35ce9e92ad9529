#pragma once

// The operations that a program is made of. Backends implement them and know no architecture.
//
// Below, N(x, w) = w * x / sqrt(mean(x^2) + epsilon), and all arithmetic is F32.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <variant>

#include "kernels/ops/exchange.h"
#include "kernels/ops/order.h"
#include "kernels/ops/row_functions.h"
#include "kernels/quant/type.h"

namespace diemux::kernels {

using TensorId = std::int32_t;  // An index into Program::tensors.
using BufferId = std::int32_t;  // An index into Program::buffer_widths.
inline constexpr std::int32_t kNone = -1;

// The buffer that passes from die to die.
inline constexpr BufferId kResidual = 0;

// Matrices are uploaded, and kept by a GPU, in groups of this many rows.
inline constexpr std::uint32_t kTileRows = 32;
inline constexpr std::uint32_t kMaxHeadSize = 512;
inline constexpr std::uint32_t kMaxHeadTail = 64;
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
  // without a norm, a bias or a scale, and its matrix may be narrower than the input.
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
  std::uint32_t first_column = 0;  // Of the input, for a kSlice.
};

enum class RopePairs : std::uint32_t {
  kAdjacent,  // (2i, 2i + 1)
  kHalves,    // (i, i + rotary_size / 2)
};

// Causal attention over this operation's own KV pages. Per head: normalise q and k if there are
// norms, rotate them, store k and v, then softmax(q . k * score_scale()) . v over the stored
// (so rounded) keys and values. Query head j reads KV head j / (heads / kv_heads).
//
// Without `key` and `value` it stores nothing, and reads what keeper_of() has stored.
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
  // rotary_size / 2 values, if there are any. Pair i turns by the F32 product position *
  // frequencies[i].
  TensorId frequencies = kNone;
  std::uint32_t rotary_size = 0;
  RopePairs pairs = RopePairs::kAdjacent;
  float score_factor = 1;

  // If not 0, a row sees only this many positions, its own included. They are kept in the
  // sequence's state, and not in pages.
  std::uint32_t window = 0;
  std::uint32_t sees_whole_span = 0;    // Later rows too. A sequence is then one span.
  TensorId sinks = kNone;               // For each head, one more score, whose value is zero.
  std::uint32_t normalises_values = 0;  // Without weights.
  // q is multiplied by 1 + temperature * ln(1 + floor(position / temperature_period)).
  float temperature = 0;
  std::uint32_t temperature_period = 1;
  // Latent attention has no `value`: a key is its own value. Queries and keys go on with a tail of
  // rotary_size dimensions, which has no norm and is the only part that turns.
  BufferId query_tail = kNone;
  BufferId key_tail = kNone;
  // Set for a rank, which may have only some of its KV head's query heads: how many there are.
  std::uint32_t whole_group = 0;

  // The query heads of a KV head in the unsplit model, on which the order of sums may depend.
  std::uint32_t model_group() const { return whole_group != 0 ? whole_group : heads / kv_heads; }
  float score_scale() const { return score_factor / std::sqrt(static_cast<float>(head_size)); }
  bool stores() const { return key != kNone; }
  bool is_latent() const { return query_tail != kNone; }
  std::uint32_t key_size() const { return head_size + (is_latent() ? rotary_size : 0); }
  // What a position takes in the cache.
  std::uint32_t kept_values() const {
    return kv_heads * (is_latent() ? key_size() : 2 * head_size);
  }
};

// The gated delta rule over this operation's own recurrent states, which are zero at position 0.
//   c = silu(causal convolution of qkv), split into key_heads q, key_heads k and value_heads v
//   q and k are divided by sqrt(sum(x^2) + epsilon); value head j uses those of key_head_of(j)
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
  std::uint32_t has_adjacent_values = 0;  // A key head's value heads are neighbours.
  // If not 0, the output has the value heads of this many key heads first, then those of the next,
  // and so on. What a rank computes is then one run of it, even without adjacent values.
  std::uint32_t bundled_keys = 0;

  std::uint32_t key_head_of(std::uint32_t value_head) const {
    return has_adjacent_values != 0 ? value_head / (value_heads / key_heads)
                                    : value_head % key_heads;
  }
  HeadOrder output_order() const {
    if (bundled_keys == 0) return {};
    return {static_cast<std::uint32_t>(std::countr_zero(key_heads)),
            static_cast<std::uint32_t>(std::countr_zero(bundled_keys)), value_heads / key_heads};
  }
};

// Chooses a row's experts, and replaces its scores by their weights, or by -infinity.
//   s = sigmoid(scores) or exp(scores); the `used` highest of s + bias win, as in Experts
//   weight = s / (the sum of the winners' s) * factor * scales
struct Route {
  BufferId scores = kNone;
  std::uint32_t used = 0;
  Gating gating = Gating::kSoftmax;
  TensorId bias = kNone;  // Only with kSigmoid.
  TensorId scales = kNone;
  float factor = 1;
};

// With h = N(residual, norm): output += sum of p * down * activation(gate * h, up * h) over the
// `used` experts with the highest scores (the lower index wins a tie), p being the softmax of
// those scores alone. Each of the three products may have a bias for each expert.
//
// A rank runs it in two halves, and `hidden` then holds the activation for each choice. The first
// has no `down`. The second has nothing else.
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
  Combine combine = Combine::kAdd;  // Or kStore.
  std::uint32_t is_routed = 0;      // By Route, so that p is the score itself.
  Activation activation = Activation::kSilu;
  TensorId gate_bias = kNone;
  TensorId up_bias = kNone;
  TensorId down_bias = kNone;
};

// Each head of the output = that head's matrix, of the stack in `weight`, times the input's head.
struct ProjectHeads {
  BufferId input = kNone;
  TensorId weight = kNone;
  BufferId output = kNone;
};

// output = (norm(input) * weight + bias + addend) * factor * scale. A row may be several groups,
// each with its own norm and the same weight and bias. The three buffers may be the same.
struct Rescale {
  BufferId input = kNone;
  BufferId output = kNone;
  NormKind norm = NormKind::kNoNorm;
  float epsilon = 0;
  TensorId weight = kNone;
  TensorId bias = kNone;
  BufferId addend = kNone;
  float factor = 1;
  TensorId scale = kNone;  // One value.
  std::uint32_t groups = 1;
};

// gate = activation(gate, up). Without `up`, u is 1. It may be wider than `gate`.
struct Activate {
  Activation activation = Activation::kSilu;
  BufferId gate = kNone;
  BufferId up = kNone;
  std::uint32_t up_start = 0;
};

// residual += the row of `positions` for its position + the row of `types` for its type. That is 1
// if an earlier row of its span holds `separator`, and otherwise 0. Both tables are vectors.
struct AddPlace {
  TensorId positions = kNone;
  TensorId types = kNone;
  std::uint32_t separator = UINT32_MAX;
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
  float cap = 0;                      // If not 0, logits become cap * tanh(logits / cap).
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

using Operation = std::variant<Embed, Project, Attention, DeltaNet, Experts, Predict, Join,
                               Exchange, Route, ProjectHeads, Rescale, Activate, AddPlace>;

}  // namespace diemux::kernels
