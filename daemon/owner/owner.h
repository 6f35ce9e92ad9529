#pragma once

// The one process that may be root. It has one thread, and reads only the records of
// daemon/protocol.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "barswap/slot/slot.h"
#include "daemon/owner/account.h"
#include "daemon/owner/confinement.h"
#include "daemon/protocol/roles.h"

namespace diemux::owner {

// The kernel driver of real dies. The die holds the slot, if there is one, during each call.
class Driver {
 public:
  virtual ~Driver() = default;

  // Before a new worker's first device call. Binds the die, and returns its device node.
  virtual std::string attach(std::uint32_t die) = 0;
  // The first visit after attach() is over, for better or worse.
  virtual void first_visit_ended() = 0;
  // For each swapped die that was attached, once no die has a worker. Unbound, it is safe from
  // programs such as nvidia-smi, which know nothing of the slot.
  virtual void detach(std::uint32_t die) = 0;
};

struct Setup {
  std::unique_ptr<barswap::Slot> slot;
  std::vector<std::uint32_t> dies;  // Those that may have a worker.
  std::string one_die_reason;       // If not empty, why only one die may ever have one.

  std::unique_ptr<Driver> driver;  // Null if the dies need none brought to them.
  // The dies are real and swapped. Each worker is then confined to its node, and is never killed
  // out of the slot, not even when the owner dies: it then stops, for the next owner to retire.
  bool guard_dies = false;
  uid_t first_confined_uid = kFirstConfinedUid;
  std::string driver_files = "/dev/nvidia";  // How the paths of the driver's descriptors start.
  // If there are any, a guarded worker gets a /dev of its own, with these and its die's node.
  std::vector<std::string> common_nodes;

  std::optional<Account> server_account;
  std::optional<Account> worker_account;

  std::string socket_path;
  std::string socket_group;
  std::string listen;
  // Opens a model file for the server, without reading it, or throws.
  std::function<posix::Fd(const std::string& path)> open_model;

  // A server that a signal kills is followed by another, which inherits its workers. So is one that
  // leaves the owner's probes unanswered.
  bool restart_server = false;

  // Each runs in a child, and returns its exit code.
  std::function<int(protocol::ServerStart)> server;
  std::function<int(protocol::WorkerStart)> worker;
};

// Starts the server and serves it until it ends, then retires every worker. Returns the last
// server's exit code, or 1 if it was killed or a worker had to be left behind.
int run(Setup setup);

}  // namespace diemux::owner
