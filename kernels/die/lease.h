#pragma once

#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace diemux::kernels {

// A device call was about to be made for a die that does not hold the slot. On a real board it
// would have reached another die, so nothing may catch this and carry on.
class SlotViolation : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

// The right to call a die's driver. It lives for one visit, and every device call checks it.
class Lease {
 public:
  // `holder` is where the owner publishes which die is in the slot.
  Lease(const std::atomic<std::uint32_t>& holder, std::uint32_t die)
      : holder_(&holder), die_(die) {}
  // For a die that is always mapped.
  static Lease permanent() { return {}; }

  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  void check() const {
    if (holder_ != nullptr && holder_->load(std::memory_order_acquire) != die_) {
      throw SlotViolation("device call for die " + std::to_string(die_) + " outside the slot");
    }
  }

 private:
  Lease() = default;

  const std::atomic<std::uint32_t>* holder_ = nullptr;
  std::uint32_t die_ = 0;
};

}  // namespace diemux::kernels
