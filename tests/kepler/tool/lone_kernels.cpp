#include "tests/kepler/tool/lone_kernels.h"

#include <algorithm>

#include "kernels/cuda/context.h"
#include "kernels/selftest/player.h"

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

}  // namespace

std::string judge_lone_kernels(const InterpretedDie& rig) {
  Context context(rig.lease, {});
  if (!keeps_a_pattern(rig)) return "the pattern's errors are miscounted";
  if (!writes_a_mark(rig)) return "the mark was not written";
  if (!waits_for_its_steps(rig)) return "steps on standby give other logits";
  return counts_its_fmas(rig, context) ? "" : "run_fmas gives the wrong sum";
}

}  // namespace diemux::kepler
