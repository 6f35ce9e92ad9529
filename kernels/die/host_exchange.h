#pragma once

// The exchanges of a die that is played by host threads. It sleeps while it waits.

#include <array>
#include <chrono>
#include <cstddef>
#include <memory>

#include "kernels/ops/program.h"

namespace diemux::kernels {

class HostExchange {
 public:
  HostExchange(const Program& program, std::byte* ring, const RingLayout& layout);
  ~HostExchange();

  void begin_step(std::uint32_t number, RowKind kind);
  // Does nothing once the step has failed.
  void run(const Transfer& transfer, std::uint32_t rows);
  StepStatus status() const { return status_; }

 private:
  class Carrier;
  struct Rounds;

  void run_rounds(const Transfer& transfer, std::uint32_t rows, std::uint32_t first,
                  std::uint32_t count);
  StepStatus judge_wait(std::chrono::steady_clock::duration waited) const;

  Rank rank_;
  std::uint32_t first_die_;
  std::byte* ring_;
  RingLayout layout_;
  Postboxes boxes_;
  std::unique_ptr<Rounds> rounds_;
  std::array<std::uint32_t, kChannels> counts_{};
  std::uint32_t number_ = 0;
  std::chrono::milliseconds patience_{};
  StepStatus status_ = StepStatus::kOk;
};

}  // namespace diemux::kernels
