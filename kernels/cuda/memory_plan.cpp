#include "kernels/cuda/memory_plan.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "kernels/cuda/cuda_die.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/packing.h"
#include "kernels/ops/k80_times.h"
#include "kernels/ops/ring.h"
#include "kernels/ops/rounding.h"

namespace diemux::kernels::cuda {
namespace {

static_assert(kPackedRows == kTileRows && kAttentionMaxHeadSize == k80::kMaxPlainHeadSize &&
              kGeneralMaxKeySize == kMaxHeadSize + kMaxHeadTail &&
              kRouteMaxExperts == kMaxExperts && kRouteMaxUsed == kMaxExpertsUsed &&
              kConvHistory == kConvTaps);

std::uint32_t channels(const DeltaNet& net) {
  return (2 * net.key_heads + net.value_heads) * net.head_size;
}

// Grows the scratch pieces to what each operation needs.
class ScratchNeeds {
 public:
  ScratchNeeds(const Program& program, Pieces& sizes)
      : program_(program), sizes_(sizes), rows_(program.capacity.step_rows) {}

  void need(Scratch piece, std::uint64_t count, std::uint64_t bytes_each = sizeof(float)) {
    sizes_.scratch[piece] = std::max(sizes_.scratch[piece], count * bytes_each);
  }

  void operator()(const Project& project) {
    if (k80::copies_input(program_, project)) {
      need(kNormed, rows_ * program_.tensors[project.projections[0].weight].columns);
    }
    for (const Projection& each : std::span(project.projections).first(project.count)) {
      if (each.combine != Combine::kAdd) continue;
      const std::uint64_t branch = branch_floats(rows_, program_.tensors[each.weight]);
      need(kNormed, branch);
      need(kWork, project.norm != kNone ? 2 * branch : branch);
    }
  }

  void operator()(const Attention& attention) {
    const std::uint64_t decode_heads = std::uint64_t{kMaxSpans} * attention.heads;
    need(k80::is_plain(attention) ? kWork : kNormed,
         rows_ * attention.heads * attention.key_size());
    need(kWork,
         decode_heads * most_splits(block_heads(attention)) * partial_floats(attention.head_size));
    need(kArrivals, decode_heads);
  }

  void operator()(const DeltaNet& net) {
    need(kWork, rows_ * channels(net));
    need(kArrivals, std::uint64_t{kMaxSpans} * net.key_heads);
  }

  void operator()(const ProjectHeads& project) {
    const std::uint64_t batches =
        program_.tensors[project.weight].experts * divide_up(rows_, kExpertBatchRows);
    need(kSortedChoices, batches * kExpertBatchRows);
    need(kExpertBatches, batches, sizeof(ExpertBatch));
  }

  void operator()(const Experts& experts) {
    const std::vector<std::uint32_t>& widths = program_.buffer_widths;
    const std::uint64_t choices = rows_ * experts.used;
    if (experts.gate != kNone) need(kNormed, rows_ * widths[kResidual]);
    if (experts.hidden == kNone) need(kWork, choices * program_.tensors[experts.gate].rows);
    if (experts.down != kNone) need(kExpertOutputs, choices * widths[experts.output]);
    if (experts.gate != kNone && !k80::has_plain_activation(experts)) {
      need(kExpertOutputs, choices * program_.tensors[experts.gate].rows);
    }
    need(kChoices, choices, sizeof(Choice));
    need(kSortedChoices, choices);
    need(kExpertBatches, max_expert_batches(choices, widths[experts.scores]), sizeof(ExpertBatch));
  }

  void operator()(const Predict& predict) {
    const std::uint64_t outputs = program_.capacity.step_outputs;
    need(kPredictions, outputs, sizeof(Prediction));
    if (program_.rank.count > 1) {
      need(kWork, outputs * program_.tensors[predict.weight].rows);
      need(kFloors, outputs);
    }
    if (!program_.rank.is_last()) return;
    const std::uint64_t vocabulary = vocabulary_of(program_, predict);
    need(kLogits, outputs * vocabulary);
    need(kAdjustedLogits, kMaxSpans * vocabulary);
    need(kCandidates, kMaxSpans * vocabulary, sizeof(Candidate));
  }

  // The others need none.
  void operator()(const auto& /*operation*/) {}

 private:
  const Program& program_;
  Pieces& sizes_;
  std::uint64_t rows_;
};

}  // namespace

std::uint64_t tile_bytes(const Tensor& matrix) {
  switch (matrix.type) {
#define X(name)            \
  case QuantType::k##name: \
    return Packed<format::name>::tile_bytes(matrix.columns / kUnitWeights);
    DIEMUX_FOR_EACH_FORMAT(X)
#undef X
  }
  throw std::invalid_argument("unknown weight type");
}

std::uint64_t matrix_bytes(const Tensor& matrix) {
  return divide_up(matrix.rows, kTileRows) * tile_bytes(matrix);
}

std::uint64_t branch_floats(std::uint32_t rows, const Tensor& matrix) {
  return std::uint64_t{divide_up(rows, kMatmulMostRows)} * kMatmulMostRows *
         divide_up(matrix.rows, kMatmulThreads) * kMatmulThreads;
}

std::uint32_t kv_plane_bytes(const Attention& attention, KvType type) {
  const std::uint32_t values = kPageTokens * attention.key_size();
  if (type == KvType::kQ8_0) return values / 32 * 34;
  return values * (type == KvType::kF16 ? 2 : 4);
}

std::uint32_t kernel_head_size(std::uint32_t size) {
  return std::min(std::bit_ceil(std::max(size, 64U)), kGeneralMaxKeySize);
}

std::uint32_t block_heads(const Attention& attention) {
  if (!k80::is_plain(attention)) return kernel_head_size(attention.key_size()) == 64 ? 8 : 4;
  const std::uint32_t group = attention.model_group();
  return group == 1 ? 1 : group <= 4 ? 4 : 8;
}

bool keeps_pages(const Operation& operation) {
  const auto* attention = std::get_if<Attention>(&operation);
  return attention != nullptr && attention->window == 0;
}

std::uint32_t pool_entry_bytes(const Operation& operation, const Capacity& capacity) {
  if (const auto* attention = std::get_if<Attention>(&operation);
      attention && attention->stores()) {
    const std::uint32_t planes = attention->kept_values() / attention->key_size();
    return planes * kv_plane_bytes(*attention, capacity.kv_type) *
           (attention->window > 0 ? window_pages(*attention, capacity) : 1);
  }
  if (const auto* net = std::get_if<DeltaNet>(&operation)) {
    return 4 * (net->value_heads * net->head_size * net->head_size + kConvHistory * channels(*net));
  }
  return 0;
}

// Each expert may leave one batch partly filled.
std::uint32_t max_expert_batches(std::uint32_t choices, std::uint32_t experts) {
  return choices / kExpertBatchRows + std::min(choices, experts);
}

std::vector<Operation> all_operations(const Program& program) {
  std::vector<Operation> all = program.operations;
  all.insert(all.end(), program.drafter.operations.begin(), program.drafter.operations.end());
  return all;
}

Pieces drafters_view(const Program& program, Pieces addresses) {
  std::swap(addresses.buffers[kResidual], addresses.buffers[program.drafter.residual]);
  std::vector<std::uint64_t>& pools = addresses.pools;
  pools.erase(pools.begin(), pools.begin() + std::ssize(program.operations));
  return addresses;
}

Pieces piece_sizes(const Program& program) {
  const Capacity& capacity = program.capacity;
  Pieces sizes;
  ScratchNeeds needs(program, sizes);
  for (const Tensor& tensor : program.tensors) {
    if (tensor.use == TensorUse::kVector) {
      sizes.tensors.push_back(sizeof(float) * tensor.columns);
      continue;
    }
    sizes.tensors.push_back(tensor.experts * matrix_bytes(tensor));
    const std::uint64_t file_bytes =
        row_bytes(tensor.type, tensor.columns) * tensor.rows * tensor.experts;
    needs.need(kWork, std::min<std::uint64_t>(file_bytes, kMaxUploadBytes), 1);
  }
  for (const std::uint64_t width : program.buffer_widths) {
    sizes.buffers.push_back(sizeof(float) * width * capacity.step_rows);
  }
  for (const Operation& operation : all_operations(program)) {
    const std::uint64_t entries = keeps_pages(operation) ? capacity.kv_pages : capacity.states;
    sizes.pools.push_back(entries * pool_entry_bytes(operation, capacity));
  }
  for (const Operation& operation : program.operations) std::visit(needs, operation);
  if (program.has_drafter()) {
    const Program drafter = drafter_of(program);
    ScratchNeeds drafters_needs(drafter, sizes);
    for (const Operation& operation : drafter.operations) std::visit(drafters_needs, operation);
    needs.need(kPredictions, capacity.step_outputs + kMaxDrafts, sizeof(Prediction));
  }
  needs.need(kStep, 1, offsetof(StepState, control) + max_control_bytes(capacity));
  if (program.rank.count > 1) needs.need(kExchange, 1, sizeof(ExchangeState));
  needs.need(kProgress, kMaxDecodeRows, sizeof(Progress));
  needs.need(kRows, capacity.step_rows, sizeof(Row));
  needs.need(kOutputRows, capacity.step_outputs);
  needs.need(kPoolTable, std::ranges::count_if(sizes.pools, std::identity()), sizeof(Pool));
  return sizes;
}

Footprint footprint(const Program& program) {
  Pieces sizes = piece_sizes(program);
  Footprint total;
  for (const std::uint64_t bytes : sizes.tensors) total.weight_bytes += padded(bytes);
  const std::vector<Operation> operations = all_operations(program);
  for (std::size_t i = 0; i < sizes.pools.size(); ++i) {
    (keeps_pages(operations[i]) ? total.kv_bytes : total.state_bytes) += padded(sizes.pools[i]);
  }
  for (const std::uint64_t bytes : sizes.buffers) total.scratch_bytes += padded(bytes);
  for (const std::uint64_t bytes : sizes.scratch) total.scratch_bytes += padded(bytes);
  return total;
}

}  // namespace diemux::kernels::cuda
