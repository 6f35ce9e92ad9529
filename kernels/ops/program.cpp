#include "kernels/ops/program.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "kernels/ops/order.h"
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

constexpr std::uint32_t kFormatTag = 0x31505844;  // "DXP1"

constexpr std::array<std::string_view, std::variant_size_v<Operation>> kOperationNames{
    "Embed", "Project", "Attention", "DeltaNet", "Experts", "Predict", "Join", "Exchange"};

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
      const bool embeds = std::holds_alternative<Embed>(operation);
      // A rank may have no share of the table.
      require(embeds == (i == 0 && program_.stage == 0) || (!embeds && !program_.rank.is_last()),
              "the first stage starts with Embed, and there is no other");
      require(std::holds_alternative<Predict>(operation) ==
                  (i + 1 == count && program_.stage + 1 == program_.stage_count),
              "the last stage ends with Predict, and there is no other");
      std::visit([this](const auto& typed) { check(typed); }, operation);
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
    const auto* embed = std::get_if<Embed>(&drafter.operations.front());
    require((embed == nullptr || program_.tensors[embed->table].rows == vocabulary) &&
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

  void check(const Project& project) const {
    optional_vector(project.norm, width(project.input));
    require(within(project.count, 1, project.projections.size()), "the count is out of range");
    for (std::uint32_t i = 0; i < project.count; ++i) {
      const Projection& one = project.projections[i];
      buffer(one.output, matrix(one.weight, width(project.input)));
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
    require(program_.capacity.kv_pages > 0, "there are no KV pages");
    require(within(op.heads, 1, kMaxHeads) && op.kv_heads > 0 && op.heads % op.kv_heads == 0,
            "the heads are not a multiple of the KV heads");
    const std::uint32_t multiple = program_.capacity.kv_type == KvType::kQ8_0 ? 32 : 8;
    require(within(op.head_size, 1, kMaxHeadSize) && op.head_size % multiple == 0,
            "unsupported head size");
    require(op.gated <= 1 && op.pairs <= RopePairs::kHalves, "unknown option");
    require(std::isfinite(op.score_factor) && op.score_factor > 0, "bad score factor");
    require(op.rotary_size % 2 == 0 && op.rotary_size <= op.head_size, "bad rotary size");
    buffer(op.query, op.heads * op.head_size * (1 + op.gated));
    buffer(op.key, op.kv_heads * op.head_size);
    buffer(op.value, op.kv_heads * op.head_size);
    buffer(op.output, op.heads * op.head_size);
    apart(op.output, {op.query, op.key, op.value});
    optional_vector(op.query_norm, op.head_size);
    optional_vector(op.key_norm, op.head_size);
    vector(op.frequencies, op.rotary_size / 2);
  }

  void check(const DeltaNet& op) const {
    require(program_.capacity.states > 0, "there are no recurrent states");
    require(within(op.value_heads, 1, kMaxHeads) && op.key_heads > 0 &&
                op.value_heads % op.key_heads == 0,
            "the value heads are not a multiple of the key heads");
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

// Both ends are the same binary, so records travel as they lie in memory.
template <typename T>
void append(std::vector<std::byte>& bytes, const T& record) {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) == 4);
  bytes.resize(bytes.size() + sizeof record);
  std::memcpy(&bytes[bytes.size() - sizeof record], &record, sizeof record);
}

class RecordReader {
 public:
  explicit RecordReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  template <typename T>
  T take() {
    if (rest_.size() < sizeof(T)) throw std::invalid_argument("bad program: it is cut short");
    T record;
    std::memcpy(&record, rest_.data(), sizeof record);
    rest_ = rest_.subspan(sizeof record);
    return record;
  }

  template <std::size_t kIndex = 0>
  Operation take_operation(std::uint32_t index) {
    if constexpr (kIndex == std::variant_size_v<Operation>) {
      throw std::invalid_argument("bad program: unknown operation");
    } else {
      if (index == kIndex) return take<std::variant_alternative_t<kIndex, Operation>>();
      return take_operation<kIndex + 1>(index);
    }
  }

  bool at_end() const { return rest_.empty(); }

 private:
  std::span<const std::byte> rest_;
};

struct Header {
  std::uint32_t tag;
  std::uint32_t stage;
  std::uint32_t stage_count;
  Rank rank;
  Capacity capacity;
  std::uint32_t tensors;
  std::uint32_t buffers;
  std::uint32_t operations;
  BufferId draft_residual;
  std::uint32_t draft_operations;
};

}  // namespace

void validate(const Program& program) {
  Validator(program, kNone).run();
}

std::uint32_t most_journal_rows(const DeltaNet& net) {
  const std::uint32_t channels = (2 * net.key_heads + net.value_heads) * net.head_size;
  const std::uint32_t state =
      net.value_heads * net.head_size * net.head_size + (kConvTaps - 1) * channels;
  return state / (channels + 2 * net.value_heads);
}

std::uint32_t vocabulary_of(const Program& program, const Predict& predict) {
  return program.rank.count > 1 ? predict.shares.starts[program.rank.count]
                                : program.tensors[predict.weight].rows;
}

Program drafter_of(const Program& program) {
  Program drafter{.rank = program.rank,
                  .capacity = program.capacity,
                  .tensors = program.tensors,
                  .buffer_widths = program.buffer_widths,
                  .operations = program.drafter.operations};
  std::swap(drafter.buffer_widths[kResidual], drafter.buffer_widths.at(program.drafter.residual));
  return drafter;
}

bool looks_ahead(const Program& drafter) {
  return std::ranges::any_of(drafter.operations, [](const Operation& operation) {
    return std::holds_alternative<Join>(operation);
  });
}

std::size_t following_operations(const Program& drafter) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < drafter.operations.size(); ++i) {
    const Operation& operation = drafter.operations[i];
    const auto* exchange = std::get_if<Exchange>(&operation);
    if (exchange != nullptr && exchange->follows_state != 0) count = i;
    if (std::holds_alternative<Attention>(operation) ||
        std::holds_alternative<DeltaNet>(operation)) {
      count = i + 1;
    }
  }
  return count;
}

std::vector<std::byte> serialize(const Program& program) {
  std::vector<std::byte> bytes;
  append(bytes,
         Header{.tag = kFormatTag,
                .stage = program.stage,
                .stage_count = program.stage_count,
                .rank = program.rank,
                .capacity = program.capacity,
                .tensors = static_cast<std::uint32_t>(program.tensors.size()),
                .buffers = static_cast<std::uint32_t>(program.buffer_widths.size()),
                .operations = static_cast<std::uint32_t>(program.operations.size()),
                .draft_residual = program.drafter.residual,
                .draft_operations = static_cast<std::uint32_t>(program.drafter.operations.size())});
  for (const Tensor& tensor : program.tensors) append(bytes, tensor);
  for (const std::uint32_t width : program.buffer_widths) append(bytes, width);
  for (const auto* list : {&program.operations, &program.drafter.operations}) {
    for (const Operation& operation : *list) {
      append(bytes, static_cast<std::uint32_t>(operation.index()));
      std::visit([&](const auto& typed) { append(bytes, typed); }, operation);
    }
  }
  return bytes;
}

Program deserialize(std::span<const std::byte> bytes) {
  RecordReader reader(bytes);
  const auto header = reader.take<Header>();
  if (header.tag != kFormatTag) throw std::invalid_argument("bad program: unknown format");
  Program program{.stage = header.stage,
                  .stage_count = header.stage_count,
                  .rank = header.rank,
                  .capacity = header.capacity};
  for (std::uint32_t i = 0; i < header.tensors; ++i) {
    program.tensors.push_back(reader.take<Tensor>());
  }
  for (std::uint32_t i = 0; i < header.buffers; ++i) {
    program.buffer_widths.push_back(reader.take<std::uint32_t>());
  }
  for (std::uint32_t i = 0; i < header.operations; ++i) {
    program.operations.push_back(reader.take_operation(reader.take<std::uint32_t>()));
  }
  program.drafter.residual = header.draft_residual;
  for (std::uint32_t i = 0; i < header.draft_operations; ++i) {
    program.drafter.operations.push_back(reader.take_operation(reader.take<std::uint32_t>()));
  }
  if (!reader.at_end()) throw std::invalid_argument("bad program: bytes follow its end");
  validate(program);
  return program;
}

}  // namespace diemux::kernels
