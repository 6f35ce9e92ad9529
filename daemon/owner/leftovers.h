#pragma once

// A killed owner leaves the workers of swapped dies stopped, since ending one makes the driver talk
// to its die. Whoever has the slot next retires them.

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "barswap/slot/slot.h"
#include "daemon/owner/confinement.h"

namespace diemux::owner {

struct ConfinedWorker {
  std::uint32_t die;
  pid_t pid;
};

// Those of a running owner too. Only holding the slot proves that there is no such owner.
std::vector<ConfinedWorker> find_confined_workers(uid_t first_uid = kFirstConfinedUid);

// Kills each while its die holds the slot. Throws, with the rest left alone, if one will not die.
// One whose die cannot get the slot stays stopped, and that die is returned.
std::vector<std::uint32_t> retire_leftover_workers(barswap::Slot& slot,
                                                   uid_t first_uid = kFirstConfinedUid);

}  // namespace diemux::owner
