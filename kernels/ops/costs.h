#pragma once

// What each operation must read and compute, on any die. k80_times.h turns that into time.

#include <cstdint>
#include <span>

#include "kernels/ops/program.h"
#include "kernels/ops/step.h"

namespace diemux::kernels {

struct DieSpeeds {
  double memory_bytes_per_s;
  double flops_per_s;
  double link_bytes_per_s;
};

// What must be read and computed at the least. `bench` holds real dies to the same counts.
struct Work {
  double weight_bytes = 0;
  double state_bytes = 0;  // KV pages and recurrent states.
  double flops = 0;

  double bytes() const { return weight_bytes + state_bytes; }
  Work& operator+=(const Work& other);
};

// Of a span, only the counts and the position matter here.
Work operation_work(const Program& program, const Operation& operation,
                    std::span<const Span> spans);

// The residual rows that a stage reads from the host and writes back.
std::uint64_t hand_off_bytes(const Program& program, std::span<const Span> spans);

// How many of the experts some row uses, if rows choose evenly and independently.
double experts_touched(const Program& program, const Experts& experts, double rows);

// On a die that always reaches `speeds`: each operation takes as long as its bytes or its
// arithmetic, whichever is slower, and the hand-offs overlap nothing.
double step_seconds_at(const DieSpeeds& speeds, const Program& program,
                       std::span<const Span> spans);

}  // namespace diemux::kernels
