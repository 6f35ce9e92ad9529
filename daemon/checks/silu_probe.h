#pragma once

// A small program whose answer the host knows in closed form. It looks up a row x of its own
// table, computes silu(x) * x, and normalises that. Every step asks for another row, so an old
// answer, or another die's, is a wrong one.

#include <cstdint>
#include <span>

#include "daemon/worker/calls.h"
#include "kernels/die/die.h"
#include "kernels/ops/ring.h"

namespace diemux::checks {

class SiluProbe {
 public:
  static constexpr std::uint32_t kDepth = 32;  // The most steps in flight.
  static constexpr std::uint32_t kMaxRows = 512;

  // Whole pages.
  static std::uint64_t memory_bytes();

  // The die must share `memory`, which is memory_bytes() long.
  SiluProbe(kernels::Die& die, std::span<std::byte> memory, std::uint32_t seed);

  // Each step will compute the same thing `repeats` times, which only makes it longer.
  void load(std::uint32_t repeats = 1);
  // Runs one step to its end, and checks it.
  void run();

  // Writes the next step's input, and returns the call that launches it.
  worker::call::RunStep prepare(std::uint32_t rows);
  std::uint32_t last_step() const { return last_step_; }
  // None of these needs the slot.
  kernels::StandbyBoard standby_board() const;
  std::uint32_t unfinished_steps() const;
  void check(std::uint32_t step) const;

 private:
  std::uint32_t token_of(std::uint32_t step) const;
  float table_value(std::uint32_t token, std::uint32_t column) const;

  kernels::Die& die_;
  std::span<std::byte> ring_;
  std::span<float> staging_;
  std::uint32_t seed_;
  std::uint32_t last_step_ = 0;
};

}  // namespace diemux::checks
