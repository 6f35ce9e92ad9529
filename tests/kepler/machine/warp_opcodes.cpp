// What a warp does as a whole: branches, barriers, exchanges between lanes, and finding its place.

#include <chrono>

#include "tests/kepler/machine/lanewise.h"
#include "tests/kepler/machine/opcodes.h"

namespace diemux::kepler {
namespace {

// ---- Flow

void branch(Warp& warp, const Instruction& in, Mask lanes) {
  warp.branch(lanes, in.number);
}
void leave_loop(Warp& warp, const Instruction& /*in*/, Mask lanes) {
  warp.leave_loop(lanes);
}
void exit_lanes(Warp& warp, const Instruction& /*in*/, Mask lanes) {
  warp.exit(lanes);
}
template <Warp::Resume kKind>
void expect(Warp& warp, const Instruction& in, Mask /*lanes*/) {
  warp.expect(kKind, in.number);
}

// Kepler counts a whole warp as arrived when any lane does, which no kernel can want.
void wait_for_block(Warp& warp, const Instruction& /*in*/, Mask lanes) {
  if (lanes != warp.living_lanes()) warp.fault("only some lanes reached the barrier");
  warp.is_at_barrier = true;
}

template <Execute kExecute, bool kHasTarget>
void read_jump(Decoder& d) {
  if (d.instruction.reconverges) d.reject("unknown modifier S");
  d.instruction.needs_nonzero = d.has_operand("CC.NEU");
  if (kHasTarget) d.label();
  d.runs(Unit::kFlow, kExecute);
}

void read_barrier(Decoder& d) {
  d.require("SYNC");
  if (!d.has_operand("0x0")) d.reject("unknown barrier");
  d.runs(Unit::kFlow, wait_for_block);
}

void read_nothing(Decoder& d) {
  d.runs(Unit::kFlow, [](Warp&, const Instruction&, Mask) {});
}

// ---- Exchanges

enum class Shuffle { kIndex, kUp, kDown, kButterfly };

// As PTX defines shfl. What an idle lane offers is undefined there, and a NaN here.
template <Shuffle kMode>
void shuffle(Warp& warp, const Instruction& in, Mask lanes) {
  const Lanes offers = warp.read(in.sources[0]);
  const Lanes operands = warp.read(in.sources[1]);
  const Lanes limits = warp.read(in.sources[2]);
  Lanes taken;
  const Mask in_range = lanes_where([&](std::uint32_t l) {
    const int lane = static_cast<int>(l);
    const int operand = static_cast<int>(operands[l] % kLanes);
    const int segment = static_cast<int>(limits[l] >> 8) & 31;
    const int limit = (lane & segment) | (static_cast<int>(limits[l]) & 31 & ~segment);
    const int from = kMode == Shuffle::kUp          ? lane - operand
                     : kMode == Shuffle::kDown      ? lane + operand
                     : kMode == Shuffle::kButterfly ? lane ^ operand
                                                    : (lane & segment) | (operand & ~segment);
    const bool is_valid = kMode == Shuffle::kUp ? from >= limit : from <= limit;
    taken[l] = is_valid ? from : lane;
    return is_valid;
  });
  warp.write(in.result, lanes,
             lanes_of([&](auto l) { return has_lane(lanes, taken[l]) ? offers[taken[l]] : ~0U; }));
  Warp::write(warp.predicates[in.predicate_result], lanes, in_range);
}

void read_shuffle(Decoder& d) {
  d.runs(Unit::kShuffle, d.choose<Execute>({{"IDX", shuffle<Shuffle::kIndex>},
                                            {"UP", shuffle<Shuffle::kUp>},
                                            {"DOWN", shuffle<Shuffle::kDown>},
                                            {"BFLY", shuffle<Shuffle::kButterfly>}}));
  d.predicate_result();
  d.result();
  d.sources({Operand::kPlain, Operand::kPlain, Operand::kPlain});
}

template <bool kNeedsAll>
void vote(Warp& warp, const Instruction& in, Mask lanes) {
  const Mask ballot = warp.read(in.predicates[0]) & lanes;
  const bool passes = kNeedsAll ? ballot == lanes : ballot != 0;
  warp.write(in.result, lanes, lanes_of([&](auto) { return ballot; }));
  Warp::write(warp.predicates[in.predicate_result], lanes, passes ? kAllLanes : 0);
}

void read_vote(Decoder& d) {
  d.runs(Unit::kInteger, d.choose<Execute>({{"ANY", vote<false>}, {"ALL", vote<true>}}));
  d.result();
  d.predicate_result();
  d.predicate();
}

// ---- Places

template <bool kCountsFromBlock>
void thread_number(Warp& warp, const Instruction& in, Mask lanes) {
  const Word first = kCountsFromBlock ? warp.index * kLanes : 0;
  warp.write(in.result, lanes, lanes_of([&](auto l) { return first + l; }));
}

template <int kAxis>
void block_number(Warp& warp, const Instruction& in, Mask lanes) {
  warp.write(in.result, lanes, lanes_of([&](auto) { return warp.block.place[kAxis]; }));
}

// Only bits 8 to 13, which give the warp's place in its multiprocessor.
void warp_seat(Warp& warp, const Instruction& in, Mask lanes) {
  const Word seat = warp.block.seat * (warp.grid.threads / kLanes) + warp.index;
  warp.write(in.result, lanes, lanes_of([&](auto) { return seat << 8; }));
}

void lower_lanes(Warp& warp, const Instruction& in, Mask lanes) {
  warp.write(in.result, lanes, lanes_of([](auto l) { return (Word{1} << l) - 1; }));
}

// The host's, since the waits that use it are for the host.
void nanoseconds(Warp& warp, const Instruction& in, Mask lanes) {
  const auto now = static_cast<Word>(std::chrono::steady_clock::now().time_since_epoch() /
                                     std::chrono::nanoseconds(1));
  warp.write(in.result, lanes, lanes_of([now](auto) { return now; }));
}

void read_system_register(Decoder& d) {
  constexpr std::pair<std::string_view, Execute> kRegisters[] = {
      {"SR_TID.X", thread_number<true>}, {"SR_LANEID", thread_number<false>},
      {"SR_LTMASK", lower_lanes},        {"SR_CTAID.X", block_number<0>},
      {"SR_CTAID.Y", block_number<1>},   {"SR_CTAID.Z", block_number<2>},
      {"SR_VIRTID", warp_seat},          {"SR_GLOBALTIMERLO", nanoseconds}};
  d.result();
  for (const auto& [name, execute] : kRegisters) {
    if (d.has_operand(name)) return d.runs(Unit::kSystemRegister, execute);
  }
  d.reject("unknown system register");
}

}  // namespace

Opcodes warp_opcodes() {
  return {{"BRA", read_jump<branch, true>},
          {"SSY", read_jump<expect<Warp::Resume::kAtSync>, true>},
          {"PBK", read_jump<expect<Warp::Resume::kAtBreak>, true>},
          {"BRK", read_jump<leave_loop, false>},
          {"EXIT", read_jump<exit_lanes, false>},
          {"BAR", read_barrier},
          {"NOP", read_nothing},
          {"SHFL", read_shuffle},
          {"VOTE", read_vote},
          {"S2R", read_system_register}};
}

}  // namespace diemux::kepler
