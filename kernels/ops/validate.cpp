// What makes a program sound. A die trusts one that passes.

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

#include "kernels/ops/order.h"
#include "kernels/ops/program.h"
#include "kernels/ops/step.h"

namespace diemux::kernels {
namespace {

// Far above any real model, and low enough that no size in bytes overflows.
constexpr std::uint32_t kMaxListLength = 1 << 16;
constexpr std::uint32_t kMaxDimension = 1 << 22;
constexpr std::uint32_t kMaxHeads = 1 << 10;
constexpr std::uint32_t kMaxContext = 1 << 24;
constexpr std::uint32_t kMaxPoolEntries = 1 << 16;  // Their ids have 16 bits.
constexpr std::uint32_t kMaxStepRows = 1 << 16;
constexpr std::uint64_t kMaxWindowValues = 1 << 29;  // A state's bytes have 32 bits.

constexpr std::array<std::string_view, std::variant_size_v<Operation>> kOperationNames{
    "Embed",    "Project", "Attention",    "DeltaNet", "Experts",  "Predict", "Join",
    "Exchange", "Route",   "ProjectHeads", "Rescale",  "Activate", "AddPlace"};

bool within(std::uint64_t value, std::uint64_t lowest, std::uint64_t highest) {
  return value >= lowest && value <= highest;
}

class Validator {
 public:
  // `trunk` is the model's residual, if the program is a drafter.
  Validator(const Program& program, BufferId trunk) : program_(program), trunk_(trunk) {}

  void run() {
    check_frame();
    for (std::size_t i = 0; i < program_.tensors.size(); ++i) {
      subject_ = fmt::format("tensor {}", i);
      check_tensor(program_.tensors[i]);
    }
    const std::size_t count = program_.operations.size();
    for (std::size_t i = 0; i < count; ++i) {
      const Operation& operation = program_.operations[i];
      subject_ = fmt::format("{}operation {} ({})", trunk_ == kNone ? "" : "the drafter's ", i,
                             kOperationNames[operation.index()]);
      const auto* embed = std::get_if<Embed>(&operation);
      // A rank may have no share of the table.
      require(i == 0 && program_.stage == 0 ? embed != nullptr || !program_.rank.is_last()
                                            : embed == nullptr || embed->output != kResidual,
              "the first stage starts with Embed, and no other fills the residual");
      require(std::holds_alternative<Predict>(operation) == (i + 1 == count && program_.predicts()),
              "the last stage ends with Predict, and there is no other");
      std::visit([this](const auto& typed) { check(typed); }, operation);
      if (const auto* attention = std::get_if<Attention>(&operation)) {
        check_keeper(*attention,
                     std::get<Attention>(program_.operations[keeper_of(program_.operations, i)]));
      }
    }
    if (program_.has_drafter()) check_drafter();
  }

 private:
  void require(bool holds, std::string_view rule) const {
    if (!holds) throw std::invalid_argument(fmt::format("bad program: {}: {}", subject_, rule));
  }

  void check_frame() const {
    const Capacity& capacity = program_.capacity;
    const Rank& rank = program_.rank;
    require(std::has_single_bit(rank.count) && rank.count <= kMaxRanks && rank.index < rank.count &&
                rank.has_peer <= (rank.count > 1 ? 1 : 0),
            "no such rank");
    require(
        program_.stage < program_.stage_count && program_.stage_count <= kMaxStages / rank.count,
        "no such stage");
    require(capacity.kv_type <= KvType::kQ8_0, "unknown KV type");
    require(capacity.kv_pages <= kMaxPoolEntries && capacity.states <= kMaxPoolEntries,
            "a pool is too large");
    require(within(capacity.context, 1, kMaxContext), "the context is out of range");
    require(within(capacity.step_rows, kMaxSpans, kMaxStepRows), "step_rows is out of range");
    require(within(capacity.step_outputs, kMaxSpans, capacity.step_rows),
            "step_outputs is out of range");
    require(program_.tensors.size() <= kMaxListLength &&
                within(program_.buffer_widths.size(), 1, kMaxListLength) &&
                within(program_.operations.size(), 1, kMaxListLength),
            "a list is empty or too long");
    for (const std::uint32_t buffer_width : program_.buffer_widths) {
      require(within(buffer_width, 1, kMaxDimension), "a buffer's width is out of range");
    }
  }

  void check_drafter() {
    subject_ = "its drafter";
    const auto* head = std::get_if<Predict>(&program_.operations.back());
    require(head != nullptr, "only the last stage can have one");
    require(program_.drafter.residual != kResidual && width(program_.drafter.residual) > 0,
            "it needs a residual of its own");
    const Program drafter = drafter_of(program_);
    Validator(drafter, program_.drafter.residual).run();
    const std::uint32_t vocabulary = vocabulary_of(program_, *head);
    const auto has_every_token = [&](const Operation& operation) {
      const auto* embed = std::get_if<Embed>(&operation);
      return embed == nullptr || program_.tensors[embed->table].rows == vocabulary;
    };
    require(std::ranges::all_of(drafter.operations, has_every_token) &&
                vocabulary_of(drafter, std::get<Predict>(drafter.operations.back())) == vocabulary,
            "its vocabulary is not the model's");
  }

  void check_tensor(const Tensor& tensor) const {
    require(std::any_of(kQuantTypes.begin(), kQuantTypes.end(),
                        [&](const QuantInfo& info) { return info.type == tensor.type; }),
            "unknown type");
    require(within(tensor.columns, 1, kMaxDimension) && within(tensor.rows, 1, kMaxDimension) &&
                within(tensor.experts, 1, kMaxExperts),
            "a dimension is out of range");
    if (tensor.use == TensorUse::kVector) {
      require(tensor.type == QuantType::kF32 && tensor.rows == 1 && tensor.experts == 1,
              "a vector is one F32 row");
      return;
    }
    require(tensor.use == TensorUse::kMatrix, "unknown use");
    require(tensor.columns % 32 == 0 && tensor.columns % quant_info(tensor.type).block_weights == 0,
            "the columns are not a multiple of 32 and of the type's block");
    require(tensor.experts == 1 || tensor.rows % kTileRows == 0,
            "an expert's rows are not a multiple of 32");
  }

  std::uint32_t width(BufferId buffer) const {
    require(static_cast<std::size_t>(buffer) < program_.buffer_widths.size(), "unknown buffer");
    return program_.buffer_widths[buffer];
  }

  const Tensor& tensor(TensorId id, TensorUse use) const {
    require(static_cast<std::size_t>(id) < program_.tensors.size(), "unknown tensor");
    require(program_.tensors[id].use == use, "a vector in place of a matrix, or the reverse");
    return program_.tensors[id];
  }

  // Gives its rows.
  std::uint32_t matrix(TensorId id, std::uint32_t columns, std::uint32_t experts = 1) const {
    const Tensor& found = tensor(id, TensorUse::kMatrix);
    require(found.columns == columns, "a matrix is not as wide as its input");
    require(found.experts == experts, "a matrix has the wrong number of experts");
    return found.rows;
  }

  void vector(TensorId id, std::uint32_t length) const {
    require(tensor(id, TensorUse::kVector).columns == length, "a vector has the wrong length");
  }

  void optional_vector(TensorId id, std::uint32_t length) const {
    if (id != kNone) vector(id, length);
  }

  void buffer(BufferId id, std::uint32_t expected_width) const {
    require(width(id) == expected_width, "a buffer has the wrong width");
  }

  void apart(BufferId output, std::initializer_list<BufferId> inputs) const {
    require(std::find(inputs.begin(), inputs.end(), output) == inputs.end(),
            "an output is also an input");
  }

  void check(const Embed& embed) const { matrix(embed.table, width(embed.output)); }

  std::uint32_t columns_read(const Project& project, const Projection& one) const {
    const std::uint32_t all = width(project.input);
    const std::uint32_t columns =
        one.combine == Combine::kSlice ? tensor(one.weight, TensorUse::kMatrix).columns : all;
    require(all % kUnitColumns == 0 && project.first_column % kUnitColumns == 0 &&
                std::uint64_t{project.first_column} + columns <= all,
            "a matrix is not as wide as its input");
    return columns;
  }

  void check(const Project& project) const {
    optional_vector(project.norm, width(project.input));
    require(within(project.count, 1, project.projections.size()), "the count is out of range");
    for (std::uint32_t i = 0; i < project.count; ++i) {
      const Projection& one = project.projections[i];
      buffer(one.output, matrix(one.weight, columns_read(project, one)));
      optional_vector(one.bias, width(one.output));
      if (one.sigmoid_scale != kNone) buffer(one.sigmoid_scale, 1);
      require(one.combine <= Combine::kSlice, "unknown way to combine");
      require(one.combine != Combine::kSlice || (project.count == 1 && project.norm == kNone &&
                                                 one.bias == kNone && one.sigmoid_scale == kNone),
              "a slice is a bare product");
      for (std::uint32_t j = 0; j < project.count; ++j) {
        const Projection& other = project.projections[j];
        apart(one.output, {project.input, other.sigmoid_scale});
        const bool gated_pair =
            j == i + 1 && one.combine == Combine::kStore && other.combine == Combine::kGate;
        require(j <= i || one.output != other.output || gated_pair,
                "two projections share an output");
      }
    }
  }

  void check(const Attention& op) const {
    const Capacity& capacity = program_.capacity;
    require((op.window > 0 ? capacity.states : capacity.kv_pages) > 0, "there are no KV pages");
    require(within(op.heads, 1, kMaxHeads) && op.kv_heads > 0 && op.heads % op.kv_heads == 0,
            "the heads are not a multiple of the KV heads");
    require(within(op.model_group(), op.heads / op.kv_heads, kMaxHeads), "bad group of heads");
    const std::uint32_t multiple = capacity.kv_type == KvType::kQ8_0 ? 32 : 8;
    require(within(op.head_size, 1, kMaxHeadSize) && op.head_size % multiple == 0 &&
                op.key_size() % multiple == 0,
            "unsupported head size");
    require(op.gated <= 1 && op.pairs <= RopePairs::kHalves, "unknown option");
    require(std::isfinite(op.score_factor) && op.score_factor > 0, "bad score factor");
    require(
        op.rotary_size % 2 == 0 && op.rotary_size <= (op.is_latent() ? kMaxHeadTail : op.head_size),
        "bad rotary size");
    require(op.window == 0 ||
                (op.sees_whole_span == 0 &&
                 std::uint64_t{window_pages(op, capacity)} * kPageTokens * op.kept_values() <=
                     kMaxWindowValues),
            "unsupported window");
    require(op.temperature_period > 0, "bad period of the temperature");
    buffer(op.query, op.heads * op.head_size * (1 + op.gated));
    if (op.stores()) buffer(op.key, op.kv_heads * op.head_size);
    if (op.is_latent()) {
      require(op.stores() && op.value == kNone && op.gated == 0, "bad latent attention");
      buffer(op.query_tail, op.heads * op.rotary_size);
      buffer(op.key_tail, op.kv_heads * op.rotary_size);
    } else if (op.stores()) {
      buffer(op.value, op.kv_heads * op.head_size);
    }
    buffer(op.output, op.heads * op.head_size);
    apart(op.output, {op.query, op.key, op.value, op.query_tail, op.key_tail});
    optional_vector(op.sinks, op.heads);
    optional_vector(op.query_norm, op.head_size);
    optional_vector(op.key_norm, op.head_size);
    if (op.rotary_size > 0 || op.frequencies != kNone) vector(op.frequencies, op.rotary_size / 2);
  }

  void check_keeper(const Attention& reader, const Attention& keeper) const {
    require(keeper.stores() && keeper.kv_heads == reader.kv_heads &&
                keeper.head_size == reader.head_size && keeper.is_latent() == reader.is_latent(),
            "nothing before it stores such keys and values");
  }

  void check(const DeltaNet& op) const {
    require(program_.capacity.states > 0 && program_.capacity.has_only_windows == 0,
            "there are no recurrent states");
    require(within(op.value_heads, 1, kMaxHeads) && op.key_heads > 0 &&
                op.value_heads % op.key_heads == 0,
            "the value heads are not a multiple of the key heads");
    require(op.bundled_keys == 0 ||
                (std::has_single_bit(op.key_heads) && op.key_heads % op.bundled_keys == 0 &&
                 op.has_adjacent_values == 0),
            "bad bundles of key heads");
    require(op.head_size == 32 || op.head_size == 64 || op.head_size == 128,
            "unsupported head size");
    require(program_.capacity.journal_rows <= most_journal_rows(op), "the journal is too long");
    require(!looks_ahead(program_), "an MTP head cannot be recurrent");
    const std::uint32_t channels = (2 * op.key_heads + op.value_heads) * op.head_size;
    buffer(op.qkv, channels);
    buffer(op.gate, op.value_heads * op.head_size);
    buffer(op.alpha, op.value_heads);
    buffer(op.beta, op.value_heads);
    buffer(op.output, op.value_heads * op.head_size);
    apart(op.output, {op.qkv, op.gate, op.alpha, op.beta});
    vector(op.convolution, channels * kConvTaps);
    vector(op.decay, op.value_heads);
    vector(op.alpha_bias, op.value_heads);
    vector(op.norm, op.head_size);
  }

  void check(const Experts& op) const {
    const std::uint32_t experts = width(op.scores);
    require(within(op.used, 1, std::min(experts, kMaxExpertsUsed)), "`used` is out of range");
    require((op.hidden == kNone ? 2 : 1) == (op.gate != kNone) + (op.down != kNone),
            "it is neither whole nor a half");
    apart(op.output, {op.scores, op.hidden});
    apart(op.scores, {op.hidden});
    std::uint32_t hidden = 0;
    if (op.gate != kNone) {
      vector(op.norm, width(kResidual));
      hidden = matrix(op.gate, width(kResidual), experts);
      require(matrix(op.up, width(kResidual), experts) == hidden, "gate and up differ in shape");
    } else {
      hidden = width(op.hidden) / op.used;
    }
    if (op.hidden != kNone) buffer(op.hidden, op.used * hidden);
    if (op.down != kNone) buffer(op.output, matrix(op.down, hidden, experts));
    require(op.combine <= Combine::kAdd && op.activation <= Activation::kClampedSilu,
            "unknown option");
    optional_vector(op.gate_bias, experts * hidden);
    optional_vector(op.up_bias, experts * hidden);
    optional_vector(op.down_bias, experts * width(op.output));
  }

  void check(const Route& op) const {
    const std::uint32_t experts = width(op.scores);
    require(experts <= kMaxExperts && within(op.used, 1, std::min(experts, kMaxExpertsUsed)),
            "`used` is out of range");
    require(op.gating == Gating::kSigmoid || (op.gating == Gating::kSoftmax && op.bias == kNone),
            "unknown gating");
    optional_vector(op.bias, experts);
    optional_vector(op.scales, experts);
  }

  void check(const ProjectHeads& op) const {
    const Tensor& stack = tensor(op.weight, TensorUse::kMatrix);
    require(stack.rows % kTileRows == 0, "a head's rows are not a multiple of 32");
    buffer(op.input, stack.experts * stack.columns);
    buffer(op.output, stack.experts * stack.rows);
    apart(op.output, {op.input});
  }

  void check(const Rescale& op) const {
    const std::uint32_t row = width(op.input);
    require(op.norm <= NormKind::kLayer, "unknown norm");
    require(within(op.groups, 1, kMaxHeads) && row % op.groups == 0, "the groups are not equal");
    buffer(op.output, row);
    if (op.addend != kNone) buffer(op.addend, row);
    optional_vector(op.weight, row / op.groups);
    optional_vector(op.bias, row / op.groups);
    optional_vector(op.scale, 1);
  }

  void check(const Activate& op) const {
    require(op.activation <= Activation::kClampedSilu, "unknown activation");
    const std::uint64_t end = std::uint64_t{op.up_start} + width(op.gate);
    require(op.up == kNone || end <= width(op.up), "`up` is too narrow");
    apart(op.gate, {op.up});
  }

  void check(const AddPlace& op) const {
    const auto rows = [this](TensorId id) {
      return tensor(id, TensorUse::kVector).columns / width(kResidual);
    };
    require(op.positions == kNone || rows(op.positions) >= program_.capacity.context,
            "the context has more positions than the table");
    require(rows(op.types) >= (op.separator == UINT32_MAX ? 1 : 2), "there are too few types");
  }

  // Gives this rank's.
  std::uint32_t share(const Shares& shares) const {
    const Rank& rank = program_.rank;
    const std::span starts(shares.starts, rank.count + 1);
    require(rank.count > 1 && starts.front() == 0 && std::ranges::is_sorted(starts) &&
                within(starts.back(), 1, kMaxDimension) && within(shares.repeats, 1, kMaxHeads),
            "bad shares");
    return shares.repeats * (starts[rank.index + 1] - starts[rank.index]);
  }

  void check(const Exchange& op) const {
    require(op.kind <= ExchangeKind::kSum, "unknown kind");
    const std::uint32_t own = share(op.shares);
    buffer(op.whole, op.shares.repeats * op.shares.starts[program_.rank.count]);
    require(own == (op.part == kNone ? 0 : width(op.part)), "the part is not the rank's share");
    require(op.kind != ExchangeKind::kTake || (own > 0 && op.shares.repeats == 1),
            "there is no one run to take");
    apart(op.whole, {op.part});
    const std::uint32_t terms = op.kind == ExchangeKind::kSum ? kSlices / program_.rank.count : 0;
    for (std::uint32_t i = 0; i < kMaxTerms; ++i) {
      require((op.terms[i] != kNone) == (i < terms), "the wrong number of terms");
      if (i >= terms) continue;
      buffer(op.terms[i], width(op.whole));
      apart(op.terms[i], {op.whole, op.part});
    }
  }

  void check(const Predict& predict) const {
    vector(predict.norm, width(kResidual));
    require(std::isfinite(predict.cap) && predict.cap >= 0, "bad cap");
    const std::uint32_t rows = matrix(predict.weight, width(kResidual));
    require(
        program_.rank.count == 1 || (share(predict.shares) == rows && predict.shares.repeats == 1),
        "the head is not the rank's share");
  }

  void check(const Join& join) const {
    require(trunk_ != kNone && join.trunk == trunk_, "only a drafter reads the model's residual");
    const std::uint32_t half = width(kResidual);
    buffer(join.embedding, half);
    buffer(join.trunk, half);
    buffer(join.output, 2 * half);
    apart(join.embedding, {kResidual, join.trunk});
    for (const TensorId norm :
         {join.embedding_norm, join.hidden_norm, join.trunk_norm, join.own_norm}) {
      vector(norm, half);
    }
  }

  const Program& program_;
  BufferId trunk_;
  std::string subject_ = "its frame";
};

}  // namespace

void validate(const Program& program) {
  Validator(program, kNone).run();
}

}  // namespace diemux::kernels
