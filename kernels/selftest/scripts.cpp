#include "kernels/selftest/scripts.h"

#include <algorithm>

namespace diemux::kernels::selftest {
namespace {

ScriptStep decode(std::uint32_t first_sequence, std::uint32_t count) {
  ScriptStep step{RowKind::kDecode};
  for (std::uint32_t i = 0; i < count; ++i) step.advances.push_back({first_sequence + i, 1});
  return step;
}

}  // namespace

Case with_scripts(std::string name, std::vector<Stage> stages, std::uint32_t long_prompt) {
  Case made{std::move(name), std::move(stages)};
  const auto prompt = [long_prompt](Script& script, std::uint32_t done, std::uint32_t chunk) {
    for (; done < long_prompt; done += chunk) {
      script.push_back({RowKind::kPrefill, {{0, std::min(chunk, long_prompt - done)}}});
    }
  };
  made.script = {{RowKind::kPrefill, {{1, 2}, {0, 1}, {2, 9}}}};
  prompt(made.script, 1, kStepRows);
  made.script.insert(
      made.script.end(),
      {{RowKind::kPrefill, {}, {{0, 3}}}, decode(0, 7), decode(0, 3), decode(3, 2), decode(0, 1)});

  made.regrouped = {{RowKind::kPrefill, {{2, 4}}}, {RowKind::kPrefill, {{2, 5}, {1, 2}}}};
  prompt(made.regrouped, 0, 61);
  made.regrouped.insert(made.regrouped.end(), {{RowKind::kDecode, {{0, 1}}, {{0, 3}}},
                                               decode(1, 2),
                                               decode(3, 4),
                                               decode(0, 5),
                                               decode(0, 1)});
  return made;
}

Case with_runs(Case made) {
  const std::uint32_t passes = made.stages.back().program.has_drafter() ? 2 : 0;
  // Each is a sequence, its rows, the rows that its state is left to lack, and the wrong rows.
  const std::vector<std::vector<Advance>> runs{
      {{0, 8, 7, 2}},
      {{0, 4, 9, 0}, {7, 3, 3, 1}},  // A state that stays where it is, and one that is still new.
      {{0, 5, 8, 4}, {1, 2, 1, 1}, {7, 1, 0, 0}},
      {{1, 2, 0, 0}},
      {{0, 1, 0, 0}},
      {{0, 1, 0, 0}, {1, 1, 0, 0}, {7, 1, 0, 0}},
  };
  for (const std::vector<Advance>& advances : runs) {
    made.script.push_back({.kind = RowKind::kDecode, .advances = advances, .draft_passes = passes});
    for (const Advance& advance : advances) {
      made.regrouped.insert(made.regrouped.end(), advance.rows - advance.wrong,
                            {RowKind::kDecode, {{advance.sequence, 1}}, {}, passes});
    }
  }
  return made;
}

}  // namespace diemux::kernels::selftest
