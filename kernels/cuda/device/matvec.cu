// A chain of products of one generated row, of any weight types. grid.y counts the rows.

// Otherwise, all that any format derives from it would keep a register throughout.
#define UNHOISTED_THREAD_INDEX

#include "kernels/cuda/device/matvec.cuh"
#include "kernels/cuda/device/routing.cuh"

namespace diemux::kernels::cuda {
namespace {

// Writes down what each warp is to do, a pass for each lane.
DEVICE void assign_passes(const ChainArgs& args, u32 ticket) {
  if (lane_index() >= kMostTerms) return;
  ChainPart& part = chain_memory().part;
  const u32 used = args.choice.used;
  const u32 first_slice = lane_index() * part.warp_slices % kSlices;
  MatvecPass pass{.tiles_before = 0,
                  .input_row = args.input_rows != nullptr ? args.input_rows[block_y()] : block_y(),
                  .weight = 1,
                  .expert_slice = 0,
                  .first_unit = slice_start(part.units, first_slice),
                  .end_unit = slice_start(part.units, first_slice + part.warp_slices)};
  u32 output_row = block_y();
  if (part.role == PartRole::kEachExpert) {
    output_row = block_y() * used + ticket % used;
    ticket /= used;
    pass.tiles_before = load_fresh(&args.choice.choices[output_row].expert) * part.tiles;
  } else if (part.role == PartRole::kSumsExperts) {
    // A warp without an expert repeats the last one, and its total is left out.
    pass.input_row =
        block_y() * used + smaller(lane_index() * part.warp_slices / kSlices, used - 1);
    const Choice choice = load_choice(args.choice, pass.input_row);
    pass.tiles_before = choice.expert * part.tiles;
    pass.weight = choice.weight;
    pass.expert_slice = choice.slice;
  }
  matvec_memory().passes[lane_index()] = pass;
  if (lane_index() != 0) return;
  part.segment.output += u64{output_row} * part.segment.rows;
  chain_memory().first_tile = ticket;
}

// Memory serves requests in turn, so the activations go first: behind the weights, they would hold
// up every warp. The cache keeps whatever is written to them later.
DEVICE void prefetch_start() {
  constexpr u32 kUnitBytes = kUnitWeights * sizeof(float);
  const ChainPart& part = chain_memory().part;
  const u32 tile = chain_memory().first_tile;
  const MatvecPass& pass = matvec_memory().passes[slice_of_warp()];
  const u32 at =
      pass.first_unit * kUnitBytes + (tile % 8 * kWarpLanes + lane_index()) * kSectorBytes;
  if (at < pass.end_unit * kUnitBytes) {
    prefetch(reinterpret_cast<const u8*>(part.input) +
             (pass.input_row * part.units * kUnitBytes + at));
    if (part.norm != nullptr) prefetch(reinterpret_cast<const u8*>(part.norm) + at);
  }
  prefetch_weights(term_of(0), tile);
}

struct OneRow {
  DEVICE static void prepare(const ChainArgs& args, u32 ticket) {
    if (chain_memory().part.role != PartRole::kChoosesExperts) assign_passes(args, ticket);
  }

  DEVICE static void run(const ChainArgs& args) {
    const bool chooses = chain_memory().part.role == PartRole::kChoosesExperts;
    if (!chooses) prefetch_start();
    await_inputs(args);
    if (chooses)
      return choose_experts(args.choice, block_y(), view<ChoiceMemory>(&matvec_memory() + 1));
    with_format<OneRow>(chain_memory().part.format);
  }

  template <typename Format>
  DEVICE static void visit() {
    Matvec<Format>().run();
  }
};

}  // namespace

// Five blocks fit on a K80's multiprocessor, so 64 tiles take one round.
KERNEL_WITHIN(matvec, ChainArgs, 96) {
  if (args.row_count != nullptr && block_y() >= load_constant(args.row_count)) return;
  run_chain<OneRow>(args);
}

}  // namespace diemux::kernels::cuda
