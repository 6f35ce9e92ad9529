#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/cpu/cpu_die.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/operations.h"

namespace diemux::kernels::cpu {

// A loaded program, and its side of step.h's protocol.
class Stage {
 public:
  Stage(const Program& program, std::byte* ring, const RingLayout& ring_layout,
        const Options& options);

  std::uint64_t allocated_bytes() const { return memory_.size(); }
  std::size_t operation_count() const { return program_.operations.size(); }

  // Where the upload's rows belong. Throws DieError if it breaks Upload's rules.
  std::span<std::byte> destination(const Upload& upload) const;

  // `seconds` is empty, or takes the time of each operation.
  void run_step(const StepForm& form, std::span<double> seconds);
  void stand_by(const StepForm& form, const StandbyOrder& order);
  void renumber(std::uint32_t last_step) { number_ = last_step; }

 private:
  StepContext context_for(const Program& program, const Layout& layout);
  StepStatus receive_control(const std::byte* mailbox, const StepForm& form) const;
  StepStatus receive_residual(const StepContext& step) const;
  void run_command(const StateCommand& command) const;
  void compute(StepContext& step, std::span<double> seconds) const;
  void draft();
  // Gives the checksum of what leaves.
  std::uint32_t hand_off(const StepContext& step) const;

  Program program_;
  Layout layout_;
  Program drafter_;  // Empty without one, like the next.
  Layout drafters_layout_;
  Mapping memory_;
  std::byte* ring_;
  RingLayout ring_layout_;
  HostExchange exchange_;
  ThreadPool threads_;
  Multiplier multiplier_;
  std::uint32_t number_ = 0;  // Of the latest step.
};

}  // namespace diemux::kernels::cpu
