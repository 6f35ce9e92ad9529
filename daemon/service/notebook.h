#pragma once

// What a server leaves for its successor, should it be killed: the models that it was asked for,
// and the dies that it may not use.

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/config/config.h"
#include "daemon/protocol/shared_memory.h"
#include "daemon/rig/roster.h"

namespace diemux::service {

struct Notes {
  std::vector<config::Model> models;
  std::set<std::string> cold;    // The names of those among them that wait for a request.
  std::set<std::string> barred;  // What the operator has unloaded.
  rig::Roster roster;
};

class Notebook {
 public:
  // Every server has the same `config`, so a model's other settings are found there.
  Notebook(const posix::Fd& memory, const config::Config& config)
      : mapping_(memory.get(), protocol::Mapping::Access::kWrite), config_(config) {}

  // Nothing if no server has written yet.
  std::optional<Notes> read() const;
  // A server that is killed in here leaves the earlier notes whole.
  void write(const Notes& notes);

 private:
  protocol::Mapping mapping_;
  const config::Config& config_;
};

}  // namespace diemux::service
