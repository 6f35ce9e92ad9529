#pragma once

// How long the kernels take on a K80 die: the one table of costs. The planner balances by it, the
// scheduler sizes chunks by it, timed dies sleep by it, and forecasts add it up.
//
// No figure was measured on a K80. They are fitted to the timing model of docs/kepler-sim.md, and
// `scripts/kepler-sim speed` prints this table's time beside its own. `diemux prove` measures the
// Links and the Pace of a real rig.

#include <array>
#include <cstdint>
#include <span>

#include "kernels/ops/costs.h"

namespace diemux::kernels::k80 {

inline constexpr std::uint32_t kMultiprocessors = 13;
inline constexpr std::uint32_t kCoreMhz = 824;
inline constexpr std::uint32_t kMemoryMhz = 2505;
// The most that any kernel reaches.
inline constexpr DieSpeeds kSpeeds{
    .memory_bytes_per_s = 157e9, .flops_per_s = 2.95e12, .link_bytes_per_s = Links{}.bytes_per_s};

// What a die's probes show: see Die::measure_ceilings(). The defaults are what they show on the
// timing model. With a real die's figures, the table's times change in proportion.
struct Pace {
  double read_bytes_per_s = 159e9;
  double fma_flops_per_s = 3.6e12;
  double kernel_gap_s = 5e-6;
};

// The kernel of a gathering, with its gap, if the link took no time.
inline constexpr double kGatherS = 15e-6;

// A block of a prompt's product takes this many weight rows, and one of these tiles of prompt rows.
inline constexpr std::uint32_t kPromptBlockRows = 128;
struct PromptTile {
  std::uint32_t rows;
  double share_of_top_rate;
};
inline constexpr std::array<PromptTile, 3> kPromptTiles{{{16, 0.56}, {64, 0.89}, {128, 1}}};
// An expert takes its prompt rows this many at a time.
inline constexpr std::uint32_t kExpertBatchRows = 4;

// For `rows` prompt rows and `row_blocks` blocks of weight rows. A larger tile computes faster, but
// may leave multiprocessors idle.
PromptTile fastest_tile(std::uint32_t rows, std::uint32_t row_blocks,
                        std::uint32_t multiprocessors);

// Of a span, only the counts, the position and the sampling matter here. Where a stage has ranks,
// its last one sets the pace.
double operation_seconds(const Program& program, const Operation& operation, RowKind kind,
                         std::span<const Span> spans, const Links& links = {},
                         const Pace& pace = {});
// With the start and the end of the step, and its hand-offs.
double step_seconds(const Program& program, RowKind kind, std::span<const Span> spans,
                    const Links& links = {}, const Pace& pace = {});
// Of a step on standby that is dismissed: its kernels start, and find nothing to do.
double dismissed_seconds(const Program& program, const Pace& pace = {});
// What a drafter adds to the last stage's step: following its spans, and `passes` guesses for each.
double drafting_seconds(const Program& drafter, RowKind kind, std::span<const Span> spans,
                        std::uint32_t passes, const Links& links = {}, const Pace& pace = {});

// A GPU does each of these in one kernel for generated rows. Anything more takes further ones.
inline constexpr std::uint32_t kMaxPlainHeadSize = 256;
bool is_plain(const Attention& attention);
bool has_plain_activation(const Experts& experts);
// Whether a prompt's rows are first copied, to be normalised or to be cut to a slice.
bool copies_input(const Program& program, const Project& project);

}  // namespace diemux::kernels::k80
