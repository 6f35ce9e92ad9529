#include "kernels/ops/k80_times.h"

#include <algorithm>
#include <bit>
#include <variant>

#include "kernels/ops/rounding.h"

namespace diemux::kernels::k80 {
namespace {

// What comes on top of the bytes or the arithmetic, with any gap before the kernel.
constexpr double kStepS = 60e-6;        // Its control, its embedding and its mark.
constexpr double kLinkS = 8e-6;         // A product of one generated row, in a chain.
constexpr double kKernelS = 13e-6;      // Any other kernel.
constexpr double kChoiceS = 16e-6;      // Of a generated row's experts.
constexpr double kMixtureRowS = 20e-6;  // For each of several rows, in their experts' chain.
constexpr double kCombineS = 25e-6;     // Of attention's splits, where heads share their keys.
constexpr double kSumS = 7e-6;          // Of a sum over ranks, beyond a gathering.
constexpr double kNewChainS = 8e-6;     // For the product after an exchange.
constexpr double kUnitTripS = 2e-6;     // Of a warp that multiplies 32 columns with few others.
constexpr double kSampleSPerToken = 0.17e-9;

// The loop that multiplies weights without expanding them, in instructions for each weight.
constexpr double kUnpackInstructions = 1.9;
constexpr double kRowInstructions = 1.17;
constexpr double kInstructionsPerS = 1.5e12;

constexpr double kDecodeAttentionFlopsPerS = 1.7e12;
// For heads of up to 128 dimensions, and of more.
constexpr std::array kPrefillAttentionFlopsPerS{2.0e12, 1.7e12};
constexpr double kPrefillDeltaFlopsPerS = 1.05e12;
constexpr double kRunDeltaFlopsPerS = 0.8e12;

Links shared_by(const Rank& rank, Links links) {
  links.sharers = std::max(links.sharers, rank.link_sharers);
  return links;
}

double weights_of(const Tensor& matrix) {
  return static_cast<double>(matrix.rows) * matrix.columns;
}

// What looking its codes up adds to a weight, as if it were instructions.
double table_instructions(QuantType type) {
  const std::string_view name = quant_info(type).name;
  if (name.starts_with("IQ4") || type == QuantType::kMXFP4) return 2.9;
  if (name.starts_with("IQ3")) return 1.8;
  if (name.starts_with("IQ2")) return 1.4;
  return name.starts_with("IQ1") ? 0.9 : 0;
}

// For something whose time includes one gap between kernels.
double at_gap_of(const Pace& pace, double seconds) {
  return seconds + pace.kernel_gap_s - Pace().kernel_gap_s;
}

// In the time that the largest tile takes for one prompt row of one block.
double tile_time(const PromptTile& tile, std::uint32_t rows, std::uint32_t row_blocks,
                 std::uint32_t multiprocessors) {
  constexpr double kLastBlockAlone = 0.4;
  const auto blocks = static_cast<std::uint32_t>(
      divide_up(std::uint64_t{row_blocks} * divide_up(rows, tile.rows), multiprocessors));
  return (blocks + kLastBlockAlone) * tile.rows / tile.share_of_top_rate;
}

class SecondsOf {
 public:
  SecondsOf(const Program& program, RowKind kind, std::span<const Span> spans, const Work& work,
            const Pace& pace)
      : program_(program), is_decode_(kind == RowKind::kDecode), work_(work), pace_(pace) {
    for (const Span& span : spans) {
      rows_ += span.row_count;
      outputs_ += span.output_count;
      has_runs_ = has_runs_ || span.row_count > 1 || span.replayed > 0;
      span_tokens_ += span.position + span.row_count;
      row_tokens_ += static_cast<double>(span.position + span.row_count) * span.row_count;
    }
  }

  double operator()(const Embed& /*embed*/) const { return 0; }

  double operator()(const Project& project) const {
    // Matrices of one type share a launch, as if they were one.
    std::array<Tensor, std::tuple_size_v<decltype(project.projections)>> joined{};
    std::size_t count = 0;
    for (const Projection& projection : std::span(project.projections).first(project.count)) {
      const Tensor& matrix = program_.tensors[projection.weight];
      const std::span earlier = std::span(joined).first(count);
      const auto same = std::ranges::find(earlier, matrix.type, &Tensor::type);
      if (same != earlier.end()) {
        same->rows += matrix.rows;
      } else {
        joined.at(count++) = matrix;
      }
    }
    double seconds = 0;
    for (const Tensor& matrix : std::span(joined).first(count)) {
      seconds += is_decode_ ? decode_product(matrix, rows_) : prefill_product(matrix);
    }
    if (is_decode_) return seconds + (rows_ == 1 ? kLinkS : 0);
    return seconds + (copies_input(program_, project) ? passes_over(2.0 * joined[0].columns) : 0);
  }

  double operator()(const Attention& attention) const {
    if (is_decode_) {
      // Each row of a run reads the keys and values for itself.
      const double bytes = work_.bytes() * row_tokens_ / span_tokens_;
      return kernel_s_ * (has_runs_ || !is_plain(attention) ? 2 : 1) +
             (attention.model_group() > 1 ? at_gap_of(pace_, kCombineS) : 0) +
             std::max(read_seconds(bytes), work_.flops / at_clock(kDecodeAttentionFlopsPerS));
    }
    return kernel_s_ + passes_over_rows(6) +
           work_.flops / at_clock(kPrefillAttentionFlopsPerS.at(attention.head_size > 128 ? 1 : 0));
  }

  double operator()(const DeltaNet& /*net*/) const {
    const double moving = kernel_s_ + read_seconds(work_.bytes());
    if (is_decode_) return moving + (has_runs_ ? work_.flops / at_clock(kRunDeltaFlopsPerS) : 0);
    return moving + 2 * kernel_s_ + work_.flops / at_clock(kPrefillDeltaFlopsPerS);
  }

  double operator()(const Join& /*join*/) const { return passes_over_rows(4); }
  double operator()(const Rescale& /*rescale*/) const { return passes_over_rows(3); }
  double operator()(const AddPlace& /*place*/) const { return passes_over_rows(3); }
  double operator()(const Route& /*route*/) const { return kernel_s_; }
  double operator()(const Activate& activate) const {
    return passes_over(3.0 * program_.buffer_widths[activate.gate]);
  }

  double operator()(const ProjectHeads& project) const {
    const Tensor& stack = program_.tensors[project.weight];
    const double batches = 1.0 * stack.experts * divide_up(rows_, kExpertBatchRows);
    return 2 * kernel_s_ + std::max({batches * loop_seconds(stack, kExpertBatchRows),
                                     read_seconds(work_.bytes()), kUnitTripS * stack.columns / 32});
  }

  // Without its traffic.
  double operator()(const Exchange& exchange) const {
    if (exchange.kind == ExchangeKind::kTake) return kernel_s_;
    return kGatherS + (exchange.kind == ExchangeKind::kSum ? kSumS : 0) +
           at_gap_of(pace_, kNewChainS);
  }

  double operator()(const Experts& experts) const {
    const double choices = static_cast<double>(rows_) * experts.used;
    const double touched = experts_touched(program_, experts, rows_);
    // An expert's last batch lacks a row and a half, on average.
    const double batches = std::max(touched, (choices + 1.5 * touched) / kExpertBatchRows);
    double seconds = 0;
    for (const TensorId id : {experts.gate, experts.up, experts.down}) {
      if (id == kNone) continue;
      const Tensor& matrix = program_.tensors[id];
      seconds += is_decode_ ? choices * loop_seconds(matrix, 1)
                            : batches * loop_seconds(matrix, kExpertBatchRows);
    }
    seconds = std::max(seconds, read_seconds(work_.bytes()));
    if (experts.gate != kNone && !has_plain_activation(experts)) {
      seconds += passes_over(3.0 * experts.used * program_.tensors[experts.gate].rows);
      if (is_decode_ && experts.down != kNone)
        seconds += at_gap_of(pace_, kChoiceS) + at_gap_of(pace_, kNewChainS);
    }
    if (experts.down_bias != kNone) seconds += passes_over_rows(2);
    if (is_decode_)
      return seconds + at_gap_of(pace_, kChoiceS) + (rows_ == 1 ? kLinkS : kMixtureRowS * rows_);
    return seconds + 5 * kernel_s_ + passes_over_rows(4 + experts.used);
  }

  double operator()(const Predict& predict) const {
    if (outputs_ == 0) return 0;
    const Tensor& matrix = program_.tensors[predict.weight];
    return (is_decode_ ? decode_product(matrix, rows_) : outputs_ * decode_product(matrix, 1)) +
           (program_.rank.count > 1 ? 4 + predict.tells_all_ranks : 2) * kernel_s_ +
           (predict.cap > 0 ? kernel_s_ : 0) + kSampleSPerToken * vocabulary_of(program_, predict);
  }

 private:
  double at_clock(double rate) const {
    return rate * (pace_.fma_flops_per_s / Pace().fma_flops_per_s);
  }
  double read_seconds(double bytes) const {
    return bytes /
           (kSpeeds.memory_bytes_per_s * (pace_.read_bytes_per_s / Pace().read_bytes_per_s));
  }

  double loop_seconds(const Tensor& matrix, double rows) const {
    const double instructions =
        kUnpackInstructions + table_instructions(matrix.type) + kRowInstructions * rows;
    return weights_of(matrix) * instructions / at_clock(kInstructionsPerS);
  }

  double decode_product(const Tensor& matrix, std::uint32_t rows) const {
    const double reading =
        read_seconds(static_cast<double>(row_bytes(matrix.type, matrix.columns)) * matrix.rows);
    if (rows == 1) return std::max(reading, loop_seconds(matrix, 1));
    // A block takes two tiles, and the fullest multiprocessor sets the time.
    Tensor padded = matrix;
    constexpr std::uint32_t kRoundRows = 2 * kTileRows * kMultiprocessors;
    padded.rows = divide_up(matrix.rows, kRoundRows) * kRoundRows;
    return kernel_s_ + std::max(reading, loop_seconds(padded, std::bit_ceil(rows)));
  }

  double prefill_product(const Tensor& matrix) const {
    const std::uint32_t blocks = divide_up(matrix.rows, kPromptBlockRows);
    const double block_row_flops = 2.0 * kPromptBlockRows * matrix.columns;
    return kernel_s_ + tile_time(fastest_tile(rows_, blocks, kMultiprocessors), rows_, blocks,
                                 kMultiprocessors) *
                           block_row_flops * kMultiprocessors / at_clock(kSpeeds.flops_per_s);
  }

  // A kernel that reads or writes this many floats for each one of the residual.
  double passes_over_rows(double passes) const {
    return passes_over(passes * program_.buffer_widths[kResidual]);
  }
  double passes_over(double floats_of_row) const {
    return kernel_s_ + read_seconds(floats_of_row * rows_ * sizeof(float));
  }

  const Program& program_;
  bool is_decode_;
  Work work_;
  Pace pace_;
  double kernel_s_ = at_gap_of(pace_, kKernelS);
  std::uint32_t rows_ = 0;
  std::uint32_t outputs_ = 0;
  bool has_runs_ = false;
  double span_tokens_ = 0;  // The sequences' lengths, added up by span
  double row_tokens_ = 0;   // and by row.
};

}  // namespace

bool is_plain(const Attention& attention) {
  return attention.head_size <= kMaxPlainHeadSize && attention.value != kNone &&
         attention.window == 0 && attention.sees_whole_span == 0 && attention.sinks == kNone &&
         attention.normalises_values == 0 && attention.temperature == 0;
}

bool copies_input(const Program& program, const Project& project) {
  return project.norm != kNone || program.tensors[project.projections[0].weight].columns <
                                      program.buffer_widths[project.input];
}

bool has_plain_activation(const Experts& experts) {
  return experts.activation == Activation::kSilu && experts.gate_bias == kNone &&
         experts.up_bias == kNone;
}

PromptTile fastest_tile(std::uint32_t rows, std::uint32_t row_blocks,
                        std::uint32_t multiprocessors) {
  return std::ranges::min(kPromptTiles, {}, [&](const PromptTile& tile) {
    return tile_time(tile, rows, row_blocks, multiprocessors);
  });
}

double operation_seconds(const Program& program, const Operation& operation, RowKind kind,
                         std::span<const Span> spans, const Links& links, const Pace& pace) {
  if (spans.empty()) return 0;
  return std::visit(
             SecondsOf(program, kind, spans, operation_work(program, operation, spans), pace),
             operation) +
         operation_traffic(program, operation, spans).seconds(shared_by(program.rank, links));
}

double step_seconds(const Program& program, RowKind kind, std::span<const Span> spans,
                    const Links& links, const Pace& pace) {
  double seconds = kStepS + static_cast<double>(hand_off_bytes(program, spans)) *
                                shared_by(program.rank, links).sharers / links.bytes_per_s;
  for (const Operation& operation : program.operations) {
    seconds += operation_seconds(program, operation, kind, spans, links, pace);
  }
  return seconds;
}

double dismissed_seconds(const Program& program, const Pace& pace) {
  constexpr double kEmptyKernelS = 6e-6;
  return kStepS + at_gap_of(pace, kEmptyKernelS) * static_cast<double>(program.operations.size());
}

double drafting_seconds(const Program& drafter, RowKind kind, std::span<const Span> spans,
                        std::uint32_t passes, const Links& links, const Pace& pace) {
  std::array<Span, kMaxSpans> last_rows{};
  for (std::size_t i = 0; i < spans.size(); ++i) {
    last_rows.at(i) = {.row_count = 1,
                       .position = spans[i].position + spans[i].row_count,
                       .output_count = 1,
                       .sampling = spans[i].sampling};
  }
  const std::size_t followed = following_operations(drafter);
  double seconds = 2 * at_gap_of(pace, kKernelS) * (1 + passes);
  for (std::size_t i = 0; i < drafter.operations.size(); ++i) {
    const Operation& operation = drafter.operations[i];
    // Following only stores the last attention's keys and values.
    if (i + 1 == followed && std::holds_alternative<Attention>(operation)) {
      seconds += at_gap_of(pace, kKernelS);
    } else if (i < followed) {
      seconds += operation_seconds(drafter, operation, kind, spans, links, pace);
    }
    seconds += passes * operation_seconds(drafter, operation, RowKind::kDecode,
                                          std::span(last_rows).first(spans.size()), links, pace);
  }
  return seconds;
}

}  // namespace diemux::kernels::k80
