#pragma once

// Runs a chain of products in one launch, each link waiting for the one before. On a K80, a gap
// between kernels, with the ramps around it, costs as much as 2 MB of weights.
//
// Blocks draw tickets for a link's work until there are none left. A block thus only waits for work
// that running blocks hold, however few blocks the GPU runs at once.
//
// Between two tickets, warp 0 reports the last while another, the foreman, prepares the next.

#include "kernels/cuda/chain_arguments.h"
#include "kernels/cuda/device/math.cuh"

namespace diemux::kernels::cuda {

inline constexpr u32 kForeman = 1;
inline constexpr u32 kNoTicket = ~0U;

DEVICE ChainMemory& chain_memory() {
  return view<ChainMemory>(dynamic_shared());
}

DEVICE Progress& progress_of(const ChainArgs& args) {
  return args.progress[unhoisted(block_y())];
}

// By a warp. What it has waited for must be read with load_fresh(), or after a fence.
DEVICE void await(const u32& counter, u32 count) {
  if (lane_index() == 0) {
    while (load_fresh(&counter) < count) continue;
  }
  sync_warp();
}

// Lane n of the foreman looks after the tickets of link n. A block's number does not tell whether
// it shares a multiprocessor with the blocks before it, so its seat there decides how soon it
// draws.
DEVICE void plan_drawing(const ChainArgs& args) {
  if (lane_index() >= args.link_count) return;
  const u32 seat = warp_seat() / kBlockWarps;
  const bool goes_first = (args.links[lane_index()].first_seats >> seat & 1) != 0;
  const bool is_alone = args.link_count == 1;
  chain_memory().tickets[lane_index()] = is_alone ? block_x() : kNoTicket;
  chain_memory().drawing[lane_index()] = is_alone     ? Drawing::kNo
                                         : goes_first ? Drawing::kYes
                                                      : Drawing::kNextTime;
}

// Draws for all links at once, to keep memory's latency out from between them. With every block
// running, the second call finds that nothing is left, and later ones need not look.
DEVICE void draw_tickets(const ChainArgs& args) {
  ChainMemory& memory = chain_memory();
  const u32 link = lane_index();
  sync_warp();
  if (link < args.link_count && memory.drawing[link] != Drawing::kNo) {
    const u32 wanted =
        memory.drawing[link] == Drawing::kYes && memory.tickets[link] == kNoTicket ? 1 : 0;
    const u32 drawn = atomic_add(&progress_of(args).drawn[link], wanted);
    const u32 tickets = args.links[link].tickets;
    if (wanted > 0 && drawn < tickets) memory.tickets[link] = drawn;
    memory.drawing[link] = drawn + wanted < tickets ? Drawing::kYes : Drawing::kNo;
  }
  sync_warp();
}

// The last link's blocks have seen every report arrive, so none can come after the zeroes.
DEVICE void leave(Progress& progress) {
  if (atomic_add(&progress.blocks_gone, 1) == blocks_x() - 1) progress = {};
}

// By the foreman. Puts the part in shared memory, and gives the ticket's number within it.
DEVICE u32 take_part(const ChainArgs& args, u32 link, u32 ticket) {
  u32 index = args.links[link].first_part;
  while (ticket - args.parts[index].segment.first_block >= args.parts[index].blocks) ++index;
  const ChainPart& part = args.parts[index];
  ChainPart& copy = chain_memory().part;
  static_assert(sizeof part <= kWarpLanes * sizeof(u64));
  if (lane_index() < sizeof part / sizeof(u64)) {
    reinterpret_cast<u64*>(&copy)[lane_index()] = reinterpret_cast<const u64*>(&part)[lane_index()];
  }
  sync_warp();
  ticket -= part.segment.first_block;
  if (part.blocks == part.tile_stride || part.role != PartRole::kPlain) return ticket;
  if (lane_index() == 0) {
    const u32 first_row = ticket % kRouterTileTickets * part.ticket_rows;
    copy.segment.tiles += first_row * sizeof(float);
    copy.segment.output += first_row;
    if (first_row > 0) copy.prefetch_bytes = 0;  // The tile's first ticket does that.
  }
  sync_warp();
  return ticket / kRouterTileTickets;
}

// By the foreman. Describes the block's next work, or leaves `link` at the chain's end.
template <typename Work>
DEVICE void prepare_next(const ChainArgs& args) {
  ChainMemory& memory = chain_memory();
  draw_tickets(args);
  // No link may be passed over while it has tickets left.
  if (memory.link == 0 && memory.tickets[0] == kNoTicket) draw_tickets(args);
  u32 link = memory.link;
  while (link < args.link_count && memory.tickets[link] == kNoTicket) ++link;
  const u32 ticket = link < args.link_count ? memory.tickets[link] : kNoTicket;
  sync_warp();
  if (lane_index() == 0) memory.link = link;
  if (ticket == kNoTicket) {
    if (lane_index() == 0) leave(progress_of(args));
    return;
  }
  if (lane_index() == 0) memory.tickets[link] = kNoTicket;
  const u32 ticket_in_part = take_part(args, link, ticket);
  if (memory.part.role > PartRole::kChoosesExperts) await(progress_of(args).chosen, args.most_rows);
  Work::prepare(args, ticket_in_part);
}

// By the whole block, before it reads what earlier links wrote.
DEVICE void await_inputs(const ChainArgs& args) {
  const u32 awaited = chain_memory().part.awaited;
  if (awaited == 0) return;
  if (warp_index() == kForeman) await(progress_of(args).done, awaited);
  sync_block();
}

// The foreman calls Work::prepare(), and then the whole block Work::run(). That must call
// await_inputs(), and fence the results of any warp but the first.
template <typename Work>
DEVICE void run_chain(const ChainArgs& args) {
  ChainMemory& memory = chain_memory();
  if (warp_index() == kForeman) {
    if (lane_index() == 0) memory.link = 0;
    plan_drawing(args);
  }
  for (;;) {
    if (warp_index() == kForeman) prepare_next<Work>(args);
    sync_block();
    if (memory.link == args.link_count) return;
    Work::run(args);
    if (args.link_count == 1) return;
    const bool is_awaited = memory.link + 1 < args.link_count;
    const bool has_chosen = memory.part.role == PartRole::kChoosesExperts;
    sync_block();
    if (warp_index() != 0 || !is_awaited) continue;
    fence_device();
    sync_warp();
    if (lane_index() == 0 && has_chosen) atomic_add(&progress_of(args).chosen, 1);
    if (lane_index() == 0) atomic_add(&progress_of(args).done, 1);
  }
}

// Calls Visitor::visit<Format>(arguments...). It halves the formats until one is left: a switch
// would jump through a table, which the interpreter cannot follow.
template <typename Visitor, u32 First = 0, u32 End = static_cast<u32>(FormatId::kCount),
          typename... Arguments>
DEVICE void with_format(FormatId format, Arguments&&... arguments) {
  constexpr u32 kMiddle = (First + End) / 2;
  if constexpr (End - First == 1) {
    Visitor::template visit<typename FormatWith<static_cast<FormatId>(First)>::Type>(arguments...);
  } else if (static_cast<u32>(format) < kMiddle) {
    with_format<Visitor, First, kMiddle>(format, arguments...);
  } else {
    with_format<Visitor, kMiddle, End>(format, arguments...);
  }
}

}  // namespace diemux::kernels::cuda
