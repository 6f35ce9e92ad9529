#pragma once

// What is done about the dies' temperatures while a model runs.

#include <atomic>
#include <cstdint>
#include <vector>

#include "daemon/rig/group.h"

namespace diemux::pipeline {

class Thermostat {
 public:
  explicit Thermostat(rig::Group& group) : group_(group), dies_(group.size()) {}

  // Acts on the die's latest reading. Throws rig::DieFailure if it is too hot to go on.
  void heed(std::uint32_t index);
  // Whether it is so hot that it must rest after each step. For any thread.
  bool is_slowed(std::uint32_t index) const { return dies_[index].is_slowed; }
  // While no step is in flight. Returns when to be called again.
  protocol::Time look_at_idle_dies(protocol::Time now);

 private:
  struct Die {
    std::atomic<bool> is_slowed = false;
  };

  rig::Group& group_;
  std::vector<Die> dies_;
  protocol::Time next_idle_look_;
};

}  // namespace diemux::pipeline
