// A chain of the router, the shared expert and the chosen experts of two to eight generated rows.
//
// The rows are grouped by expert, in batches of up to four, and a plain matrix counts as an expert
// that all of them chose. A block takes a tile for one batch at a time, except that it takes a tile
// for every batch where it sums the experts. Its warps share out jobs, each of which gives one term
// of its rows' results.

// Otherwise, all that any format derives from it would keep a register throughout.
#define UNHOISTED_THREAD_INDEX

#include "kernels/cuda/device/chain_results.cuh"
#include "kernels/cuda/device/mixture.cuh"
#include "kernels/cuda/device/routing.cuh"

namespace diemux::kernels::cuda {
namespace {

DEVICE const ChainPart& part() {
  return chain_memory().part;
}
DEVICE bool sums_experts() {
  return part().role == PartRole::kSumsExperts;
}

DEVICE u32 row_of(u32 user) {
  return user / kRouteMaxUsed;
}
DEVICE u32 place_of(u32 user) {
  return user % kRouteMaxUsed;
}
DEVICE u32 choice_of(const ChainArgs& args, u32 user) {
  return row_of(user) * args.choice.used + place_of(user);
}
DEVICE bool exists(const ChainArgs& args, u32 user) {
  return row_of(user) < mixture_memory().row_count && place_of(user) < args.choice.used;
}

// The work of one block. The order of the list varies, and changes no row's result.
DEVICE void group_by_expert(const ChainArgs& args, GroupingMemory& memory) {
  const u32 user = thread_index();
  const bool is_user = exists(args, user);
  const u32 expert = is_user ? load_fresh(&args.choice.choices[choice_of(args, user)].expert) : 0;
  if (is_user) memory.user_counts[expert] = 0;
  if (user == 0) memory.batch_count = 0;
  sync_block();
  const u32 turn = is_user ? atomic_add(&memory.user_counts[expert], 1) : 1;
  u8& number = memory.batches[expert][turn / kExpertBatchRows];
  const bool leads = turn % kExpertBatchRows == 0;
  if (leads) number = static_cast<u8>(atomic_add(&memory.batch_count, 1));
  sync_block();
  if (user == 0) args.progress->batch_count = memory.batch_count;
  if (!is_user) return;
  ExpertUsers& batch = args.batches[number];
  batch.users[turn % kExpertBatchRows] = static_cast<u8>(user);
  if (!leads) return;
  batch.expert = static_cast<std::uint16_t>(expert);
  batch.count =
      static_cast<std::uint16_t>(smaller(memory.user_counts[expert] - turn, kExpertBatchRows));
}

DEVICE void choose_and_group(const ChainArgs& args) {
  const u32 row = chain_memory().first_tile;
  if (row < mixture_memory().row_count)
    choose_experts(args.choice, row, view<ChoiceMemory>(&mixture_memory() + 1));
  if (arrives_last(&args.progress->choosers_arrived, args.most_rows))
    group_by_expert(args, view<GroupingMemory>(&mixture_memory() + 1));
}

// By the foreman.
DEVICE void list_batches(const ChainArgs& args) {
  MixtureMemory& memory = mixture_memory();
  if (part().role == PartRole::kPlain) {
    const u32 row = lane_index();
    if (row == 0) memory.batch_count = divide_up(memory.row_count, kExpertBatchRows);
    if (row >= memory.row_count) return;
    ExpertUsers& batch = memory.batches[row / kExpertBatchRows];
    batch.users[row % kExpertBatchRows] = static_cast<u8>(row * kRouteMaxUsed);
    if (row % kExpertBatchRows != 0) return;
    batch.expert = 0;
    batch.count = static_cast<std::uint16_t>(smaller(memory.row_count - row, kExpertBatchRows));
    return;
  }
  const u32 count = load_fresh(&args.progress->batch_count);
  if (lane_index() == 0) memory.batch_count = count;
  UNROLL_BY(1)
  for (u32 c = lane_index(); c < memory.row_count * args.choice.used; c += kWarpLanes) {
    memory.choices[c] = load_choice(args.choice, c);
    if (c < count) view<u64>(memory.batches + c) = load_fresh(&view<u64>(args.batches + c));
  }
}

struct SetUp {
  template <typename Format>
  DEVICE static void visit() {
    if (thread_index() < kOctetLanes)
      view<Float4>(mixture_memory().scales + 4 * thread_index()) = quad_scales<Format>();
    if (thread_index() == 0) mixture_memory().total_scale = Packed<Format>::total_scale();
    if (thread_index() == 0) mixture_memory().table_words = Format::kTableWords;
    fill_table<Format>(mixture_table());
  }
};

struct Multiply {
  template <typename Format>
  DEVICE static void visit(u32 first_unit, RowTotals& totals) {
    MixtureProduct<Format>().add_to(first_unit, totals);
  }
};

// By the foreman. Tickets count through the items, and take them in turn.
DEVICE void plan_items(u32 ticket) {
  MixtureMemory& memory = mixture_memory();
  ChainPart& part = chain_memory().part;
  if (lane_index() <= kSlices)
    memory.slice_starts[lane_index()] = slice_start(part.units, lane_index());
  if (lane_index() < kBlockWarps) {
    MixtureJob& job = memory.jobs[lane_index()];
    job.batch = ticket / part.tiles;
    job.tile = ticket % part.tiles;
    job.is_first = 1;
  }
  if (lane_index() != 0) return;
  memory.batch_stride = part.tile_stride / part.tiles;
  part.tile_stride %= part.tiles;
  u32 log2 = 0;
  while (part.warp_slices << log2 < kSlices) ++log2;
  memory.batch_jobs_log2 = log2;
  memory.item_jobs = sums_experts() ? memory.batch_count << log2 : part.passes * kSlices;
  if (sums_experts()) memory.batch_count = 1;
}

DEVICE void take_next_item() {
  MixtureJob& job = own_job();
  sync_warp();
  if (lane_index() == 0) {
    const u32 wraps = job.tile + part().tile_stride >= part().tiles ? 1 : 0;
    job.tile += part().tile_stride - wraps * part().tiles;
    job.batch += mixture_memory().batch_stride + wraps;
    job.is_first = 0;
  }
  sync_warp();
}

DEVICE const ExpertUsers& batch_of(u32 job) {
  const MixtureMemory& memory = mixture_memory();
  return memory.batches[sums_experts() ? job >> memory.batch_jobs_log2 : own_job().batch];
}

// Gives the job's first unit. A number beyond the item's jobs makes one without units or rows.
DEVICE u32 start_job(const ChainArgs& args, u32 number) {
  const bool exists = number < mixture_memory().item_jobs;
  const ExpertUsers& batch = batch_of(exists ? number : 0);
  const u32* starts = mixture_memory().slice_starts + number * part().warp_slices % kSlices;
  MixtureJob& job = own_job();
  sync_warp();
  if (lane_index() < kExpertBatchRows) {
    // A batch with rows to spare repeats its last one.
    const u32 user = batch.users[smaller(lane_index(), batch.count - 1)];
    job.input_starts[lane_index()] =
        (sums_experts() ? choice_of(args, user) : row_of(user)) * part().units * kOctetLanes;
  }
  if (lane_index() == 0) {
    const Segment& segment = part().segment;
    const bool is_partner = number >= kSlices && segment.gated_tiles != nullptr;
    job.number = number;
    job.weights = (is_partner ? segment.gated_tiles : segment.tiles) +
                  u64{batch.expert * part().tiles + job.tile} * part().tile_bytes;
    job.end_unit = exists ? starts[part().warp_slices] : 0;
    job.rows = exists ? batch.count : 0;
  }
  sync_warp();
  return starts[0];
}

// Of a row of the block's batch, or of the step where the part sums experts.
DEVICE float* totals_of(u32 row) {
  const u32 terms = sums_experts() ? part().expert_terms : kMostTerms;
  return reinterpret_cast<float*>(mixture_table() + mixture_memory().table_words) +
         row * terms * kPackedRows;
}

DEVICE void keep_terms(const ChainArgs& args, RowTotals& totals) {
  const u32 job = own_job().number;
  const u32 rows = own_job().rows;
  const ExpertUsers& batch = batch_of(job);
  UNROLL_BY(1)
  for (u32 b = 0; b < rows; ++b) {
    const u32 user = batch.users[b];
    u32 term = job;
    float weight = 1;
    if (sums_experts()) {
      const u32 shift = mixture_memory().batch_jobs_log2;
      term = (place_of(user) << shift) + (job & ((1 << shift) - 1));
      weight = mixture_memory().choices[choice_of(args, user)].weight;
    }
    totals_of(sums_experts() ? row_of(user)
                             : b)[term * kPackedRows + first_lane_row() + octet_index()] =
        fused(sum_octets(totals[0]), mixture_memory().total_scale * weight, 0);
    if (b + 1 == rows) return;
    UNROLL
    for (u32 i = kLaneRows; i < kExpertBatchRows * kLaneRows; ++i)
      totals[i / kLaneRows - 1][i % kLaneRows] = totals[i / kLaneRows][i % kLaneRows];
  }
}

// A warp sums its slice of each row.
DEVICE void sum_squares() {
  const u32 slice = slice_of_warp();
  const u32 first = mixture_memory().slice_starts[slice] * kOctetLanes + lane_index();
  const u32 end = mixture_memory().slice_starts[slice + 1] * kOctetLanes;
  UNROLL_BY(1)
  for (u32 row = 0; row < mixture_memory().row_count; ++row) {
    const auto* input =
        reinterpret_cast<const Float4*>(part().input) + row * part().units * kOctetLanes;
    float squares = 0;
    UNROLL_BY(1)
    for (u32 quad = first; quad < end; quad += 2 * kWarpLanes) {
      const Float4 next = quad + kWarpLanes < end ? input[quad + kWarpLanes] : Float4{0, 0, 0, 0};
      squares = add_squares(next, add_squares(input[quad], squares));
    }
    squares = warp_reduce(squares);
    if (lane_index() == 0) mixture_memory().squares[row][slice] = squares;
  }
}

// A warp finishes one of the step's rows, one weight row a lane.
DEVICE void finish_tile(const ChainArgs& args) {
  const MixtureMemory& memory = mixture_memory();
  const ExpertUsers& batch = batch_of(0);
  const u32 row = own_job().tile * kPackedRows + lane_index();
  if (warp_index() >= (sums_experts() ? memory.row_count : batch.count) ||
      lane_index() >= part().ticket_rows || row >= part().segment.rows) {
    return;
  }
  const u32 user = sums_experts() ? warp_index() * kRouteMaxUsed : batch.users[warp_index()];
  const u32 step_row = row_of(user);
  const u32 output_row = part().role == PartRole::kEachExpert ? choice_of(args, user) : step_row;
  float& output = part().segment.output[u64{output_row} * part().segment.rows + row];
  const float previous = part().segment.epilogue != Epilogue::kStore ? output : 0;
  const float* totals = totals_of(warp_index()) + lane_index();
  const auto slice_of_term = [choices = memory.choices + choice_of(args, user),
                              shift = mixture_memory().batch_jobs_log2](u32 term) {
    return choices[term >> shift].slice;
  };
  output = sums_experts()
               ? experts_result(part(), totals, slice_of_term, previous,
                                addend_of(part(), step_row, row))
               : product_result(part(), totals, memory.squares[step_row], step_row, row, previous);
}

DEVICE void multiply_items(const ChainArgs& args) {
  const MixtureMemory& memory = mixture_memory();
  with_format<SetUp>(part().format);
  await_inputs(args);
  // With this, the inputs may come through an L1 cache.
  if (warp_index() == kForeman) fence_device();
  sync_block();
  UNROLL_BY(1)
  for (; own_job().batch < memory.batch_count; take_next_item()) {
    UNROLL_BY(1)
    for (u32 number = slice_of_warp(); number < memory.item_jobs || number < kBlockWarps;
         number = own_job().number + kBlockWarps) {
      RowTotals totals = {};
      with_format<Multiply>(part().format, start_job(args, number), totals);
      // Some warps may still be finishing the last item.
      if (own_job().number < kBlockWarps) sync_block();
      keep_terms(args, totals);
    }
    if (own_job().is_first && part().norm != nullptr) sum_squares();
    sync_block();
    finish_tile(args);
  }
}

struct SeveralRows {
  DEVICE static void prepare(const ChainArgs& args, u32 ticket) {
    if (part().role == PartRole::kChoosesExperts) {
      if (lane_index() == 0) chain_memory().first_tile = ticket;
      return;
    }
    list_batches(args);
    plan_items(ticket);
  }

  DEVICE static void run(const ChainArgs& args) {
    if (part().role == PartRole::kChoosesExperts) {
      await_inputs(args);
      choose_and_group(args);
    } else {
      multiply_items(args);
    }
    fence_device();
  }
};

}  // namespace

// Five blocks fit on a K80's multiprocessor, so 64 tiles take one round.
KERNEL_WITHIN(mixture, ChainArgs, 96) {
  const u32 row_count = load_constant(args.row_count);
  if (row_count == 0) return;
  if (thread_index() == kForeman * kWarpLanes) mixture_memory().row_count = row_count;
  run_chain<SeveralRows>(args);
}

}  // namespace diemux::kernels::cuda
