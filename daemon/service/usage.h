#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace diemux::service {

struct Histogram {
  // From a cached prompt on one die to a long one on many.
  static constexpr std::array kBoundsS = {0.05, 0.1,  0.25, 0.5,  1.0,   2.5,
                                          5.0,  10.0, 30.0, 60.0, 180.0, 600.0};

  void add(double seconds) {
    for (std::size_t i = 0; i < kBoundsS.size(); ++i) within[i] += seconds <= kBoundsS[i] ? 1 : 0;
    ++count;
    sum_s += seconds;
  }

  std::array<std::uint64_t, kBoundsS.size()> within{};
  std::uint64_t count = 0;
  double sum_s = 0;
};

// What a model's clients have had from it.
struct Usage {
  std::uint64_t completed = 0;
  std::uint64_t abandoned = 0;
  std::uint64_t failed = 0;
  std::uint64_t refused = 0;  // With an error status, before they were queued.
  std::uint64_t prompt_tokens = 0;
  std::uint64_t cached_tokens = 0;  // Of those.
  std::uint64_t generated_tokens = 0;
  Histogram queue_wait;
  Histogram first_token;
};

}  // namespace diemux::service
