#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "barswap/slot/slot.h"

struct bs_context;
struct bs_gpu;

namespace diemux::barswap {

// The real slot, behind /dev/bar_swap. While this object lives, no other process can move it.
// The descriptor closes on exec. Destruction leaves the window where it is.
class SwapSlot final : public Slot {
 public:
  // Throws SlotError if the module is not loaded, the caller is not root, or the slot is taken.
  static std::unique_ptr<SwapSlot> open();

  bool exclusive() const override { return true; }

  // True for the module that rigs had before diemux. It gives all dies one BAR0 address and stops
  // a released die's DMA, so only one die may be served, and it must keep the slot throughout.
  bool older_module() const;
  static constexpr const char* kOlderModuleReason =
      "the loaded bar_swap module is the older one, which gives every die the same BAR0 address "
      "and stops a released die's DMA, so only one die can be served safely. To serve more: "
      "`rmmod bar_swap`, then `scripts/bring-up module` and `diemux rig up`";

  // Like acquire(), with a secondary bus reset (about a second) that wipes the die. No driver may
  // be bound to it.
  void acquire_and_reset(std::uint32_t die);

 private:
  using Context = std::unique_ptr<bs_context, void (*)(bs_context*)>;
  explicit SwapSlot(Context context);
  void move(std::optional<std::uint32_t> from, std::optional<std::uint32_t> to) override;

  Context context_;
  unsigned next_flags_ = 0;
};

}  // namespace diemux::barswap
