#pragma once

// Every piece of VRAM that a program needs. The planner's figures and the allocation both come
// from here, so they cannot disagree.

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/ops/program.h"

namespace diemux::kernels::cuda {

// Operations take turns with these.
enum Scratch : std::size_t {
  kStep,
  kRows,
  kOutputRows,
  kPoolTable,
  kArrivals,
  kProgress,
  kNormed,  // Or a branch of a product's sums, or general attention's queries.
  // An upload, attention's scratch, convolved rows, the experts' hidden rows, branches, or a rank's
  // logits.
  kWork,
  kChoices,
  kSortedChoices,
  kExpertBatches,
  kExpertOutputs,  // Or their `up` rows, before an activation that has its own kernel.
  kLogits,
  kAdjustedLogits,
  kCandidates,
  kPredictions,
  kExchange,
  kFloors,
  kScratchCount,
};

// Holds the pieces' sizes in bytes, and later their addresses.
struct Pieces {
  std::vector<std::uint64_t> tensors;
  std::vector<std::uint64_t> buffers;
  std::vector<std::uint64_t> pools;  // The KV pages or the states of each of all_operations().
  std::array<std::uint64_t, kScratchCount> scratch{};

  template <typename Visit>
  void for_each(Visit visit) {
    for (auto* list : {&tensors, &buffers, &pools}) {
      for (std::uint64_t& piece : *list) visit(piece);
    }
    for (std::uint64_t& piece : scratch) visit(piece);
  }
};

// The program's, and then its drafter's.
std::vector<Operation> all_operations(const Program& program);
Pieces piece_sizes(const Program& program);
// The same addresses, as drafter_of(program) sees them.
Pieces drafters_view(const Program& program, Pieces addresses);

// What a piece takes, with the padding that aligns the next.
constexpr std::uint64_t padded(std::uint64_t bytes) {
  return (bytes + 255) / 256 * 256;
}

std::uint64_t tile_bytes(const Tensor& matrix);
// Of one expert.
std::uint64_t matrix_bytes(const Tensor& matrix);
// One of MatmulArgs::branches.
std::uint64_t branch_floats(std::uint32_t rows, const Tensor& matrix);

std::uint32_t kv_plane_bytes(const Attention& attention, KvType type);
// The largest key, or value, of the kernel that takes one of `size`.
std::uint32_t kernel_head_size(std::uint32_t size);
// The query heads that a block takes for a generated row.
std::uint32_t block_heads(const Attention& attention);
// One KV page, or one state. Zero for an operation that keeps neither.
std::uint32_t pool_entry_bytes(const Operation& operation, const Capacity& capacity);
bool keeps_pages(const Operation& operation);
std::uint32_t max_expert_batches(std::uint32_t choices, std::uint32_t experts);

}  // namespace diemux::kernels::cuda
