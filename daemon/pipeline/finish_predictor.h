#pragma once

// When to look for a die's mark. A finished die wakes nobody, and the host may not spin.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "daemon/protocol/clock.h"
#include "kernels/ops/step.h"

namespace diemux::pipeline {

// Each look halves the time left to the expected finish, so a step that ends on time costs about
// ten wake-ups and is seen within 0.5% of its length, and one that ends early is not slept through.
class FinishPredictor {
 public:
  static constexpr protocol::Duration kShortestSleep = std::chrono::microseconds(10);
  static constexpr protocol::Duration kLongestSleep = std::chrono::milliseconds(100);

  // Steps of about the same size are expected to take as long as the last one.
  protocol::Duration& expected(const kernels::StepForm& form) {
    if (form.kind == kernels::RowKind::kDecode) {
      return decode_[std::min(form.row_count, kernels::kMaxDecodeRows)]
                    [std::min(form.draft_passes, kernels::kMaxDrafts)];
    }
    return prefill_[std::min<std::uint32_t>(std::bit_width(form.row_count), kSizes - 1)];
  }

  static protocol::Duration sleep_after(protocol::Duration elapsed, protocol::Duration expected) {
    const protocol::Duration step =
        elapsed < expected ? (expected - elapsed) / 2 : (elapsed - expected) / 8;
    return std::min(std::max({step, expected / 256, kShortestSleep}), kLongestSleep);
  }

 private:
  static constexpr std::uint32_t kSizes = 14;
  std::array<protocol::Duration, kSizes> prefill_{};
  std::array<std::array<protocol::Duration, kernels::kMaxDrafts + 1>, kernels::kMaxDecodeRows + 1>
      decode_{};
};

}  // namespace diemux::pipeline
