#include "tests/kepler/tool/lone_kernels.h"

#include <algorithm>
#include <numeric>

#include "kernels/cuda/context.h"
#include "tests/kernels/rank_play/rank_play.h"

namespace diemux::kepler {
namespace {

using namespace kernels::cuda;

bool keeps_a_pattern(const InterpretedDie& rig) {
  constexpr std::uint64_t kWords = 100'001;
  rig.die->write_pattern(rig.lease, 4 * kWords, 7);
  return rig.die->count_pattern_errors(rig.lease, 7) == 0 &&
         rig.die->count_pattern_errors(rig.lease, 8) == kWords;
}

bool writes_a_mark(const InterpretedDie& rig) {
  auto* mark = reinterpret_cast<std::uint32_t*>(rig.shared.data());
  *mark = 0;
  rig.die->queue_mark(rig.lease, mark, 1234);
  rig.die->wait(rig.lease);
  return *mark == 1234;
}

// Thread 0's factor is 1, so each of its FMAs adds a half to a chain.
bool counts_its_fmas(const InterpretedDie& rig, Context& context) {
  const FmaArgs args{reinterpret_cast<float*>(rig.shared.data()), 3};
  context.run(rig.lease, {{"probe", "run_fmas"}, {}, kBlockThreads, args});
  context.synchronize(rig.lease);
  return args.sink[0] == 0.5F * kFmaChains * (kFmaChains + 1 + args.rounds * kFmaChains);
}

bool reads_every_word(const InterpretedDie& rig, Context& context) {
  constexpr std::uint32_t kWords = kReadBlockBytes / 4;
  auto* words = reinterpret_cast<std::uint32_t*>(rig.shared.data());
  std::uint32_t* sums = words + std::size_t{2} * kWords;
  std::iota(words, sums, 0);
  context.run(rig.lease, {{"probe", "read_through"}, {2}, kBlockThreads, ReadArgs{words, sums}});
  context.run(rig.lease, {{"probe", "do_nothing"}, {}, kWarpLanes, ReadArgs{words, sums}});
  context.synchronize(rig.lease);
  return sums[0] == std::accumulate(words, words + kWords, 0U) &&
         sums[1] == std::accumulate(words + kWords, sums, 0U);
}

bool waits_for_its_steps(const InterpretedDie& rig) {
  using namespace kernels::selftest;
  const Case& played = *std::ranges::find(all_cases(), "hand_off", &Case::name);
  const Outputs plain = play(rig.lease, *rig.die, played, played.script, rig.shared);
  const Outputs waited =
      play(rig.lease, *rig.die, played, played.script, rig.shared, Launching::kOnStandby);
  return std::ranges::equal(plain, waited, [](const auto& a, const auto& b) {
    return a.second.logits == b.second.logits;
  });
}

// The other ranks interpret the machine code too, in processes of their own.
bool ranks_give_one_dies_bits(const kernels::selftest::Case& played,
                              const kernels::Division& division) {
  using namespace kernels::selftest;
  const auto open = [] { return open_die(kernels::Lease::permanent(), {.multiprocessors = 2}); };
  return have_same_bits(
      play_on_ranks(played, {open}),
      play_on_ranks(played, {.open_die = open, .division = division, .rank_here = 0}));
}

}  // namespace

std::string judge_lone_kernels(const InterpretedDie& rig) {
  Context context(rig.lease, {});
  if (!keeps_a_pattern(rig)) return "the pattern's errors are miscounted";
  if (!reads_every_word(rig, context)) return "read_through gives the wrong sums";
  if (!writes_a_mark(rig)) return "the mark was not written";
  if (!waits_for_its_steps(rig)) return "steps on standby give other logits";
  if (!ranks_give_one_dies_bits(kernels::selftest::mixed_case(), {.ranks = 4, .has_peers = true}) ||
      !ranks_give_one_dies_bits(kernels::selftest::mixed_case(),
                                {.ranks = 2, .packet_ns = 20'000}) ||
      !ranks_give_one_dies_bits(kernels::selftest::sliced_outputs_case(),
                                {.ranks = 4, .output_cut = kernels::OutputCut::kBySlices}) ||
      !ranks_give_one_dies_bits(kernels::selftest::sparse_logits_case(), {.ranks = 2})) {
    return "ranks give other bits than one die";
  }
  return counts_its_fmas(rig, context) ? "" : "run_fmas gives the wrong sum";
}

}  // namespace diemux::kepler
