#include "kernels/cuda/matvec_chain.h"

#include <algorithm>
#include <bit>
#include <set>
#include <span>
#include <utility>

#include "kernels/ops/rounding.h"

namespace diemux::kernels::cuda {
namespace {

// A warp keeps a slice of up to this many units for all of its tiles. A longer one would cost too
// many resident blocks, so it is staged again for each tile, in shorter panels.
constexpr std::uint32_t kLongestKeptUnits = 24;
constexpr std::uint32_t kPanelUnits = 16;
// A warp's registers hold about this much of a record.
constexpr std::uint32_t kTripBytes = 1024;
// What a warp prefetches with one instruction.
constexpr std::uint32_t kPrefetchBytes = 1024;
// On an H100, whose cache has room for more, more was slower.
constexpr std::uint32_t kMostPrefetchUnits = 8;

struct FormatFacts {
  FormatId id;
  std::uint32_t table_bytes;
  std::uint32_t record_bytes;
  std::uint32_t block_scales_bytes;
};

FormatFacts facts_of(QuantType type) {
  switch (type) {
#define X(name)                                                                                   \
  case QuantType::k##name:                                                                        \
    return {FormatId::k##name, 4 * format::name::kTableWords, Packed<format::name>::kRecordBytes, \
            Packed<format::name>::kBlockScalesBytes};
    DIEMUX_FOR_EACH_FORMAT(X)
#undef X
  }
  throw std::invalid_argument("unknown weight type");
}

// The fewest blocks that take no more rounds than `most` would, so that all finish together.
std::uint32_t even_blocks(std::uint32_t tiles, std::uint32_t most) {
  return divide_up(tiles, divide_up(tiles, std::max(most, 1U)));
}

bool is_router(const ChainPart& part) {
  const Segment& segment = part.segment;
  return part.format == FormatId::kF32 && part.role == PartRole::kPlain && part.passes == 1 &&
         part.tiles > 1 && segment.rows % kPackedRows == 0 && segment.rows <= kRouteMaxExperts &&
         segment.bias == nullptr;
}

// Parts that run side by side. The one that would still finish first gives up blocks.
void share_out(std::span<ChainPart> parts, std::uint32_t blocks) {
  std::uint32_t total = 0;
  for (ChainPart& part : parts) total += part.blocks = even_blocks(part.tiles, blocks);
  const auto trips_with_fewer = [](const ChainPart& part) -> std::uint64_t {
    if (part.blocks == 1) return UINT64_MAX;
    return std::uint64_t{divide_up(part.tiles, part.blocks - 1)} * part.passes *
           std::max(part.record_bytes / kTripBytes, 1U);
  };
  while (total > blocks) {
    ChainPart& part = *std::ranges::min_element(parts, {}, trips_with_fewer);
    if (part.blocks == 1) break;
    const std::uint32_t fewer = even_blocks(part.tiles, part.blocks - 1);
    total -= std::exchange(part.blocks, fewer) - fewer;
  }
  for (ChainPart& part : parts) part.tile_stride = part.blocks;
}

void size_link(std::span<ChainPart> parts, std::uint32_t blocks, std::uint32_t rows,
               std::uint32_t experts_used) {
  ChainPart& first = parts[0];
  if (first.role == PartRole::kEachExpert && rows > 1) {
    // The rows may share no expert at all.
    first.tile_stride = first.blocks = std::min(blocks, rows * experts_used * first.tiles);
    return;
  }
  if (first.role == PartRole::kChoosesExperts) {
    first.blocks = rows;
    return share_out(parts.subspan(1), blocks);
  }
  if (first.role == PartRole::kEachExpert) {
    first.tile_stride = even_blocks(first.tiles, blocks / experts_used);
    first.blocks = first.tile_stride * experts_used;
    return;
  }
  share_out(parts, blocks);
  std::uint32_t total = first.blocks * (kRouterTileTickets - 1);
  for (const ChainPart& part : parts) total += part.blocks;
  if (!is_router(first) || first.blocks < first.tiles || total > blocks) return;
  first.blocks *= kRouterTileTickets;
  first.ticket_rows /= kRouterTileTickets;
}

// A narrow matrix has no work for some of a block's warps.
std::uint32_t busy_warps(const ChainPart& part) {
  return part.role == PartRole::kSumsExperts
             ? kBlockWarps
             : std::clamp(divide_up(part.units, kBlockUnits), 1U, kBlockWarps);
}

// What all warps fetch ahead must stay in the cache until they use it.
void limit_prefetch(ChainPart& part, std::uint32_t warp_cache_bytes) {
  if (part.segment.rows < kPackedRows) return;  // Its lanes read only some of each record.
  part.prefetch_bytes = std::min(warp_cache_bytes / 2 / kPrefetchBytes * kPrefetchBytes,
                                 kMostPrefetchUnits * part.record_bytes);
}

// A link is spread over all multiprocessors. Where they have room, it goes to blocks that the link
// before leaves idle, which are then ready with their first weights when it ends.
void choose_seats(std::span<ChainLink> links, std::uint32_t copies, std::uint32_t resident,
                  std::uint32_t multiprocessors) {
  std::uint32_t busy = 0;  // The first seats, if the link before has them.
  for (ChainLink& link : links) {
    const std::uint32_t seats = divide_up(link.tickets * copies, multiprocessors);
    const std::uint32_t first = (busy + seats) * multiprocessors <= resident * copies ? busy : 0;
    // A seat that only some multiprocessors need is left to take the rest.
    const std::uint32_t full = std::clamp(link.tickets * copies / multiprocessors, 1U, 16U);
    link.first_seats = ((1U << full) - 1) << first;
    busy = first == 0 ? seats : 0;
  }
}

bool always(const Product& /*a*/, const Product& /*b*/) {
  return true;
}

}  // namespace

bool MatvecChain::add(const Project& project) {
  const Products products = join_gated(products_of(loaded_, project));
  if (is_slice(project) || part_count_ + products.size() > kMaxParts) return false;
  if (can_run_beside_last(project)) {
    for (const Product& each : products)
      add_part(each, input_of(loaded_, project), PartRole::kPlain);
    last_ = nullptr;
    return true;
  }
  for (const Products& link : group(products, always)) add_link(link, input_of(loaded_, project));
  last_ = &project;
  return true;
}

// Two norms of one input, as for a router beside a dense FFN.
bool MatvecChain::can_run_beside_last(const Project& project) const {
  if (last_ == nullptr || last_->input != project.input) return false;
  std::set<BufferId> outputs;
  for (const Project* each : {last_, &project}) {
    for (const Projection& projection : std::span(each->projections).first(each->count)) {
      const bool only_stores =
          projection.combine == Combine::kStore && projection.sigmoid_scale == kNone;
      if (!only_stores || !outputs.insert(projection.output).second) return false;
    }
  }
  return true;
}

bool MatvecChain::add(const Experts& experts, const Project* shared_down) {
  const Products firsts = first_products_of(loaded_, experts);
  if (args_.choice.used > 0 || part_count_ + firsts.size() + 3 > kMaxParts) return false;
  last_ = nullptr;
  args_.choice = choice_of(loaded_, experts);
  args_.links[args_.link_count++].first_part = part_count_;
  args_.parts[part_count_++] = {.role = PartRole::kChoosesExperts};
  float* addend = nullptr;
  if (shared_down != nullptr) {
    // It runs while the experts are being chosen, and is added after them.
    Product early = products_of(loaded_, *shared_down)[0];
    early.segment.output = addend = loaded_.scratch<float>(kExpertOutputs);
    early.segment.epilogue = Epilogue::kStore;
    add_part(early, input_of(loaded_, *shared_down), PartRole::kPlain);
  }
  float* residual = loaded_.buffer(kResidual);
  for (const Product& each : firsts) {
    add_link({each}, {residual, loaded_.vector(experts.norm), experts.epsilon},
             PartRole::kEachExpert);
  }
  if (experts.down == kNone || activates_apart(experts)) return true;
  add_link({product(loaded_, experts.down, loaded_.buffer(experts.output),
                    static_cast<Epilogue>(experts.combine))},
           {hidden_rows_of(loaded_, experts)}, PartRole::kSumsExperts);
  args_.parts[part_count_ - 1].addend = addend;
  return true;
}

void MatvecChain::add_link(const Products& products, const ProductInput& input, PartRole role) {
  args_.links[args_.link_count++].first_part = part_count_;
  for (const Product& each : products) add_part(each, input, role);
}

void MatvecChain::add_part(const Product& product, const ProductInput& input, PartRole role) {
  const FormatFacts format = facts_of(product.matrix.type);
  const std::uint32_t used = args_.choice.used;
  const bool sums = role == PartRole::kSumsExperts;
  const std::uint32_t slices = sums ? std::min(std::bit_ceil(used), kSlices) : 1;
  const std::uint32_t terms = sums ? used * kSlices / slices : 0;
  const std::uint32_t longest =
      divide_up(divide_up(product.units(), kBlockUnits) * slices, kSlices) * kBlockUnits;
  const std::uint32_t panel_units = longest <= kLongestKeptUnits ? longest : kPanelUnits;
  // The warps' totals, and for one row their panels.
  const std::uint32_t floats =
      has_one_row() ? kMostTerms * kPackedRows + kBlockWarps * panel_units * kStagedUnitFloats
      : sums        ? args_.most_rows * terms * kPackedRows
                    : kExpertBatchRows * kMostTerms * kPackedRows;
  work_bytes_ = std::max<std::uint32_t>(work_bytes_, format.table_bytes + sizeof(float) * floats);
  args_.parts[part_count_++] = {
      .segment = product.segment,
      .input = input.rows,
      .norm = input.norm,
      .format = format.id,
      .role = role,
      .epsilon = input.epsilon,
      .units = product.units(),
      .tiles = product.tiles(),
      .tile_bytes = static_cast<std::uint32_t>(tile_bytes(product.matrix)),
      .record_bytes = format.record_bytes,
      .block_scales_bytes = format.block_scales_bytes,
      .passes = product.is_gated() || terms > kSlices ? 2U : 1U,
      .panel_units = panel_units,
      .warp_slices = slices,
      .expert_terms = terms,
      .ticket_rows = std::min<std::uint32_t>(product.matrix.rows, kPackedRows)};
}

Launch MatvecChain::launch_of(std::uint32_t blocks) const {
  const char* kernel = has_one_row() ? "matvec" : "mixture";
  Launch launch({kernel, kernel}, {blocks, copies_}, kBlockThreads, args_);
  launch.shared_bytes =
      (has_one_row() ? sizeof(MatvecMemory) : sizeof(MixtureMemory)) + work_bytes_;
  return launch;
}

Launch MatvecChain::finish() {
  const std::uint32_t resident = std::max(loaded_.resident_blocks(launch_of(1)) / copies_, 1U);
  std::uint32_t earlier_tickets = 0;
  for (std::uint32_t i = 0; i < args_.link_count; ++i) {
    ChainLink& link = args_.links[i];
    const std::uint32_t end =
        i + 1 < args_.link_count ? args_.links[i + 1].first_part : part_count_;
    const std::span parts(args_.parts + link.first_part, args_.parts + end);
    size_link(parts, resident, args_.most_rows, args_.choice.used);
    std::uint32_t warps = 0;
    for (ChainPart& part : parts) {
      part.segment.first_block = link.tickets;
      link.tickets += part.blocks;
      warps += copies_ * part.blocks * busy_warps(part);
      // The experts' first product needs only the choice, which every expert's part waits for.
      // But the last link must have seen every report before it resets the counts.
      const bool needs_only_choice = part.role == PartRole::kEachExpert &&
                                     part.segment.epilogue == Epilogue::kStore &&
                                     i + 1 < args_.link_count;
      part.awaited = needs_only_choice ? 0 : earlier_tickets;
    }
    for (ChainPart& part : parts) limit_prefetch(part, loaded_.cache_bytes / warps);
    earlier_tickets += link.tickets;
  }
  args_.progress = loaded_.scratch<Progress>(kProgress);
  args_.batches = loaded_.scratch<ExpertUsers>(kExpertBatches);
  if (args_.link_count == 1) return launch_of(earlier_tickets);  // Nothing draws.
  choose_seats(std::span(args_.links).first(args_.link_count), copies_, resident,
               loaded_.multiprocessors);
  return launch_of(std::min(earlier_tickets, resident));
}

}  // namespace diemux::kernels::cuda
