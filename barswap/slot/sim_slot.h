#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "barswap/slot/slot.h"

namespace diemux::barswap {

// Moves to `die` fail, for good, once `after` of them have succeeded.
struct SwapFailure {
  std::uint32_t die = 0;
  std::uint64_t after = 0;
};

struct SimSlotOptions {
  std::uint32_t die_count = 1;
  std::chrono::microseconds swap_time{0};  // How long a move to a die blocks.
  std::optional<SwapFailure> failure;
};

// A modelled board: the exclusion and the ordering of SwapSlot, with no hardware.
class SimSlot final : public Slot {
 public:
  explicit SimSlot(const SimSlotOptions& options) : Slot(options.die_count), options_(options) {}
  bool exclusive() const override { return true; }

 private:
  void move(std::optional<std::uint32_t> from, std::optional<std::uint32_t> to) override;

  SimSlotOptions options_;
  std::uint64_t moves_to_faulty_die_ = 0;
};

}  // namespace diemux::barswap
