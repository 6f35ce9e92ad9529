#pragma once

// What --sim-fault can inject. STEP counts the steps that the die has been given, from 1.

#include <cstdint>
#include <string_view>

namespace diemux::sim {

enum class FaultKind {
  kHandOff,      // One bit of what step STEP brings to the die is flipped.
  kHang,         // Step STEP never ends.
  kCrash,        // The worker is killed as it launches step STEP.
  kHeat,         // The die is at 60 degrees, and from step STEP each makes it one warmer.
  kSwapFail,     // The slot fails to move to the die, from its STEP-th move on.
  kVramLost,     // The die's resident pattern is gone once it has been out of the slot.
  kSameDie,      // The die is really its neighbour: it has the same bus id and uuid.
  kContextLost,  // Every launch fails once the die has been out of the slot.
  kNoOverlap,    // Queued work stands still until a visit waits for it.
  kNoStandby,    // A launch of steps on standby returns only when they are over.
  kNoExchange,   // What it writes for other ranks to host memory goes astray.
  kNoPeer,       // The same for its writes to its card's other die.
  kOutOfSlot,    // The worker opens its die without waiting for the slot.
};

struct Fault {
  FaultKind kind = FaultKind::kHandOff;
  std::uint32_t die = 0;
  std::uint32_t step = 1;
};

// KIND:DIE[:STEP]. Throws std::invalid_argument.
Fault parse_fault(std::string_view text);

}  // namespace diemux::sim
