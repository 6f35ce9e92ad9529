#pragma once

// A worker: the only process that talks to its die, and only during a visit.

#include <cstdint>
#include <string>
#include <vector>

#include "daemon/protocol/roles.h"
#include "daemon/worker/backend.h"
#include "daemon/worker/fault.h"
#include "daemon/worker/tuning.h"

namespace diemux::worker {

struct Settings {
  Backend backend = Backend::kCpu;
  std::string bus_id;              // Of a cuda die. Empty takes the first GPU.
  bool confined = false;           // It must see that GPU and no other.
  bool simulated = false;          // Its identity and its faults come from the modelled board.
  std::uint64_t memory_bytes = 0;  // Of a die that is not a GPU of its own.
  std::uint32_t threads = 0;
  Tuning tuning;
  std::vector<Fault> faults;  // This die's.
};

// Serves visits until it is retired. Never returns; a kernels::SlotViolation ends the process.
int run(protocol::WorkerStart start, const Settings& settings);

}  // namespace diemux::worker
