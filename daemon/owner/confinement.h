#pragma once

// On a swapped rig, a worker must reach no die but its own, and the driver must clean up after it
// only while that die holds the slot.

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "barswap/posix/fd.h"
#include "daemon/owner/account.h"

namespace diemux::owner {

// cuInit starts every die whose node it can open, so each die's worker is a user of its own. The
// ids lie above those of people and services, and below those that containers are given.
inline constexpr uid_t kFirstConfinedUid = 90000;

// Throws if a real account has the id.
Account confined_account(uid_t first_uid, std::uint32_t die);

// Leaves a device node to one user.
void hand_over_node(const std::string& path, uid_t uid);

// Gives the calling process a /dev of its own, without any GPU. A node's mode is no lasting guard:
// Ubuntu's udev rule opens every /dev/nvidiaN to everyone whenever a module of the driver loads.
void enter_private_dev();
// Puts a copy of a node in that /dev, for this user alone.
void copy_node_to(pid_t pid, const std::string& path, uid_t uid);

// Copies of the process's descriptors whose path starts with `prefix`. While they stay open, the
// process's death does not close the files.
std::vector<posix::Fd> copy_descriptors(pid_t pid, std::string_view prefix);

}  // namespace diemux::owner
