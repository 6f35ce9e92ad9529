#pragma once

// How long a modelled K80 die takes over a step. A model, never a measurement: timed dies sleep
// for these times, and rigs in virtual time add them up.

#include <cstdint>
#include <span>

#include "kernels/ops/program.h"
#include "kernels/ops/step.h"

namespace diemux::timing {

struct DieSpeeds {
  double memory_bytes_per_s = 150e9;
  double flops_per_s = 1.5e12;
  double link_bytes_per_s = 0.4e9;
};

inline constexpr std::uint32_t kModelledSwapUs = 1200;

// What must be read and computed at the least. `bench` holds real dies to the same counts.
struct Work {
  double weight_bytes = 0;
  double state_bytes = 0;  // KV pages and recurrent states.
  double flops = 0;

  double bytes() const { return weight_bytes + state_bytes; }
  Work& operator+=(const Work& other);
};

// Of a span, only `row_count`, `position` and `output_count` matter here.
Work operation_work(const kernels::Program& program, const kernels::Operation& operation,
                    std::span<const kernels::Span> spans);

// The residual rows that a stage reads from the host and writes back.
std::uint64_t hand_off_bytes(const kernels::Program& program, std::span<const kernels::Span> spans);

// As long as the bytes or the arithmetic take, whichever is slower.
double work_seconds(const Work& work, const DieSpeeds& speeds = {});

// The operations in turn. The hand-offs cross the link before and after, overlapping nothing.
double step_seconds(const kernels::Program& program, std::span<const kernels::Span> spans,
                    const DieSpeeds& speeds = {});

}  // namespace diemux::timing
