#include "kernels/cuda/lower.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "kernels/cuda/lower_attention.h"
#include "kernels/cuda/lower_decode.h"
#include "kernels/cuda/lower_exchange.h"
#include "kernels/cuda/lower_prefill.h"
#include "kernels/cuda/lower_rows.h"
#include "kernels/cuda/packing.h"
#include "kernels/ops/rounding.h"

namespace diemux::kernels::cuda {
namespace {

class Lowering {
 public:
  Lowering(const LoadedProgram& loaded, Bucket bucket, Merging merging)
      : loaded_(loaded),
        program_(loaded.program),
        bucket_(bucket),
        merging_(merging),
        step_(loaded.scratch<StepState>(kStep)),
        rows_(loaded.scratch<Row>(kRows)) {}

  std::vector<Launch> run() && {
    if (bucket_.phase == Phase::kSend) {
      end_step();
    } else if (bucket_.phase == Phase::kFollow || bucket_.phase == Phase::kPass) {
      begin_drafting();
      add_operations();
    } else {
      begin_step();
      add_operations();
      if (!program_.has_drafter()) end_step();
    }
    return std::move(launches_);
  }

  void operator()(const Embed& embed) {
    const Tensor& table = program_.tensors[embed.table];
    add({weight_kernel("embed", table.type),
         {bucket_.max_rows},
         kBlockThreads,
         EmbedArgs{step_, loaded_.tiles(embed.table), loaded_.buffer(embed.output),
                   table.columns / kUnitWeights}});
  }

  void operator()(const Project& project) { add_products(project); }
  void operator()(const Experts& experts) { add_products(experts); }
  void operator()(const ProjectHeads& project) {
    add_all(lower_prefill(loaded_, bucket_.max_rows, project));
  }
  void operator()(const Route& route) { add_rows(route); }
  void operator()(const Rescale& /*rescale*/) {
    std::span<const Operation> taken = mergeable();
    add(lower_rescales(loaded_, bucket_.max_rows, taken));
    operation_ += taken.size() - 1;
  }
  void operator()(const Activate& activate) { add_rows(activate); }
  void operator()(const AddPlace& place) { add_rows(place); }

  void operator()(const Attention& /*attention*/) {
    const bool only_stores = bucket_.phase == Phase::kFollow && operation_ + 1 == end_;
    add_all(lower_attention(loaded_, bucket_, operation_, only_stores));
  }

  void operator()(const DeltaNet& net) {
    const DeltaNetArgs args = arguments(net);
    const auto kernel = [&](const char* stem) {
      return KernelName{"delta_net", stem, std::to_string(net.head_size)};
    };
    if (is_decode()) {
      add({kernel(has_runs() ? "delta_run" : "delta_step"),
           {net.value_heads, bucket_.max_rows},
           net.head_size * kDeltaColumnLanes,
           args});
      return;
    }
    const Grid vectors{divide_up(2 * net.key_heads + net.value_heads, kBlockWarps),
                       bucket_.max_rows};
    add({kernel("delta_convolve"), vectors, kBlockThreads, args});
    add({kernel("delta_scan"),
         {net.head_size / kDeltaScanColumns, net.value_heads, kMaxSpans},
         kDeltaScanColumns * kDeltaColumnLanes,
         args});
    add({kernel("delta_finish"), vectors, kBlockThreads, args});
  }

  void operator()(const Predict& predict) {
    const bool is_shared = program_.rank.count > 1;
    auto* logits = loaded_.scratch<float>(is_shared ? kWork : kLogits);
    add(lower_head(loaded_, bucket_, predict, logits));
    if (predict.cap > 0) add(cap_logits(loaded_, bucket_.max_rows, predict, logits));
    if (is_shared) add_all(collect_logits(loaded_, bucket_, predict, logits));
    if (program_.rank.is_last()) add_sample();
    if (predict.tells_all_ranks != 0) add(share_predictions(loaded_, bucket_));
  }

  void operator()(const Exchange& exchange) { add(lower_exchange(loaded_, bucket_, exchange)); }

  void operator()(const Join& join) {
    add({{"drafter", "join"},
         {bucket_.max_rows, 2},
         kBlockThreads,
         JoinArgs{step_, loaded_.buffer(join.embedding), loaded_.buffer(join.trunk),
                  loaded_.buffer(kResidual), loaded_.buffer(join.output),
                  loaded_.vector(join.embedding_norm), loaded_.vector(join.hidden_norm),
                  loaded_.vector(join.trunk_norm), loaded_.vector(join.own_norm),
                  program_.buffer_widths[kResidual], join.epsilon}});
  }

 private:
  bool is_decode() const { return bucket_.kind == RowKind::kDecode; }
  bool has_runs() const { return bucket_.phase >= Phase::kModelWithRuns; }

  // The current operation, and those that may share its launches.
  std::span<const Operation> mergeable() const {
    const auto rest = std::span(program_.operations).subspan(operation_);
    return merging_ == Merging::kAcrossOperations ? rest : rest.first(1);
  }

  void add_operations() {
    for (; operation_ < end_; ++operation_) std::visit(*this, program_.operations[operation_]);
    operation_ = program_.operations.size() - 1;
  }

  void begin_drafting() {
    add({{"drafter", bucket_.phase == Phase::kFollow ? "start_following" : "start_pass"},
         {},
         kWarpLanes,
         DraftArgs{step_, rows_, loaded_.scratch<std::uint32_t>(kOutputRows),
                   loaded_.scratch<Prediction>(kPredictions), looks_ahead(program_)}});
  }

  void add(Launch launch) {
    launch.operation = operation_;
    launches_.push_back(std::move(launch));
  }

  void add_all(std::vector<Launch> launches) {
    for (Launch& launch : launches) add(std::move(launch));
  }

  template <typename Op>
  void add_products(const Op& operation) {
    if (!is_decode()) return add_all(lower_prefill(loaded_, bucket_.max_rows, operation));
    LoweredProducts lowered = lower_decode(loaded_, bucket_, mergeable());
    add_all(std::move(lowered.launches));
    operation_ += lowered.operation_count - 1;
  }

  void add_rows(const auto& operation) { add(lower_rows(loaded_, bucket_.max_rows, operation)); }

  void add_sample() {
    add({{"sample", "sample"},
         {std::min(bucket_.max_rows, kMaxSpans)},
         kSampleThreads,
         SampleArgs{loaded_.ring, step_, rows_, loaded_.scratch<std::uint32_t>(kOutputRows),
                    loaded_.scratch<float>(kLogits), loaded_.scratch<float>(kAdjustedLogits),
                    loaded_.scratch<Candidate>(kCandidates),
                    loaded_.scratch<Prediction>(kPredictions)}});
  }

  // A die receives from the one before `die`, and sends as `die`.
  void add_hand_off(const char* stem, std::uint32_t die, bool is_predictions) {
    const std::uint32_t words = bucket_.max_rows * loaded_.ring.layout.width;
    const std::uint32_t blocks =
        is_predictions ? 1 : std::min(divide_up(words, 4 * kBlockThreads), loaded_.multiprocessors);
    auto* data = is_predictions ? loaded_.scratch<std::uint32_t>(kPredictions)
                                : reinterpret_cast<std::uint32_t*>(loaded_.buffer(kResidual));
    add({{"step", stem},
         {blocks},
         kBlockThreads,
         HandOffArgs{loaded_.ring, step_, data, die, is_predictions}});
  }

  void begin_step() {
    add({{"step", "receive_control"},
         {},
         kBlockThreads,
         ReceiveControlArgs{loaded_.ring, step_, rows_, loaded_.scratch<std::uint32_t>(kOutputRows),
                            program_.stage, bucket_.kind, bucket_.max_rows, has_runs()}});
    if (program_.stage > 0) add_hand_off("receive_residual", program_.first_die(), false);
    add({{"step", "run_state_commands"},
         {4 * loaded_.multiprocessors},
         kBlockThreads,
         StateCommandsArgs{step_, loaded_.scratch<Pool>(kPoolTable),
                           static_cast<std::uint32_t>(pools(loaded_).size())}});
  }

  void end_step() {
    if (program_.rank.is_last()) {
      return add_hand_off("send", program_.die(), program_.predicts());
    }
    add({{"exchange", "send_mark"},
         {},
         kWarpLanes,
         HandOffArgs{.ring = loaded_.ring, .step = step_, .stage = program_.die()}});
  }

  DeltaNetArgs arguments(const DeltaNet& net) const {
    return {.step = step_,
            .rows = rows_,
            .qkv = loaded_.buffer(net.qkv),
            .gate = loaded_.buffer(net.gate),
            .alpha = loaded_.buffer(net.alpha),
            .beta = loaded_.buffer(net.beta),
            .output = loaded_.buffer(net.output),
            .convolution = loaded_.vector(net.convolution),
            .decay = loaded_.vector(net.decay),
            .alpha_bias = loaded_.vector(net.alpha_bias),
            .norm = loaded_.vector(net.norm),
            .states = reinterpret_cast<float*>(loaded_.addresses.pools[operation_]),
            .convolved = loaded_.scratch<float>(kWork),
            .arrivals = loaded_.scratch<std::uint32_t>(kArrivals),
            .journal_rows = program_.capacity.journal_rows,
            .state_floats = pool_entry_bytes(net, program_.capacity) / 4,
            .key_heads = net.key_heads,
            .value_heads = net.value_heads,
            .epsilon = net.epsilon,
            .adjacent_values = net.has_adjacent_values != 0 ? net.value_heads / net.key_heads : 1,
            .output_order = net.output_order()};
  }

  const LoadedProgram& loaded_;
  const Program& program_;
  Bucket bucket_;
  Merging merging_;
  StepState* step_;
  Row* rows_;
  std::size_t operation_ = 0;
  std::size_t end_ =
      bucket_.phase == Phase::kFollow ? following_operations(program_) : program_.operations.size();
  std::vector<Launch> launches_;
};

}  // namespace

std::vector<Bucket> buckets(const Program& program) {
  std::vector<Bucket> all;
  const auto add_decode = [&](Phase phase) {
    for (std::uint32_t rows = 1; rows <= kMaxDecodeRows; rows *= 2) {
      all.push_back({RowKind::kDecode, rows, phase});
    }
  };
  const auto add_prefill = [&](Phase phase) {
    const std::uint32_t most = program.capacity.step_rows;
    for (std::uint32_t rows = 16; rows < most; rows = std::max(2 * rows, 64U)) {
      all.push_back({RowKind::kPrefill, rows, phase});
    }
    all.push_back({RowKind::kPrefill, most, phase});
  };
  add_decode(Phase::kModel);
  add_prefill(Phase::kModel);
  all.push_back({RowKind::kDecode, 1, Phase::kLoneRowOnStandby});
  add_decode(Phase::kModelWithRuns);
  if (!program.has_drafter()) return all;
  add_decode(Phase::kFollow);
  add_prefill(Phase::kFollow);
  add_decode(Phase::kPass);
  all.push_back({RowKind::kDecode, 1, Phase::kSend});
  return all;
}

std::vector<Launch> lower(const LoadedProgram& loaded, Bucket bucket, Merging merging) {
  if (bucket.phase != Phase::kFollow && bucket.phase != Phase::kPass) {
    return Lowering(loaded, bucket, merging).run();
  }
  const Program drafter = drafter_of(loaded.program);
  const Pieces addresses = drafters_view(loaded.program, loaded.addresses);
  const LoadedProgram view{drafter,
                           addresses,
                           loaded.ring,
                           loaded.multiprocessors,
                           loaded.cache_bytes,
                           loaded.resident_blocks,
                           loaded.first_die,
                           loaded.outboxes};
  return Lowering(view, bucket, merging).run();
}

std::vector<Pool> pools(const LoadedProgram& loaded) {
  const std::vector<Operation> operations = all_operations(loaded.program);
  std::vector<Pool> all;
  for (std::size_t i = 0; i < operations.size(); ++i) {
    const std::uint32_t bytes = pool_entry_bytes(operations[i], loaded.program.capacity);
    if (bytes == 0) continue;
    all.push_back({reinterpret_cast<std::uint8_t*>(loaded.addresses.pools[i]), bytes,
                   keeps_pages(operations[i]) ? StateAction::kCopyPage : StateAction::kCopyState});
  }
  return all;
}

KernelName weight_kernel(const std::string& stem, QuantType type) {
  return {"weights", stem, std::string(quant_info(type).name)};
}

}  // namespace diemux::kernels::cuda
