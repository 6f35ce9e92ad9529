#pragma once

// Measures a model's speed through the real workers.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "daemon/bench/measure.h"
#include "daemon/launch/session.h"

namespace diemux::bench {

inline constexpr std::uint32_t kMaxUsers = 64;

struct Options {
  launch::ModelOptions model;
  std::uint32_t prompt = 512;    // 0 leaves prefill out,
  std::uint32_t generate = 128;  // and decode.
  std::vector<std::uint32_t> depths{0};
  std::vector<std::uint32_t> users{1};
  std::vector<std::uint32_t> die_counts;  // One load each. Empty goes by `model`.
  std::uint32_t repeat = 3;
  std::uint32_t chunk = 512;
  std::string ab;
  bool brief = false;   // No ceilings and no stages.
  std::string prompts;  // A file of real prompts, to time in place of all the above: see prompts.h.
  double temperature = 0;
};

struct DieMemory {
  std::uint32_t die = 0;
  std::uint64_t planned_bytes = 0;
  std::uint64_t allocated_bytes = 0;
};

// From the start of the workers until the last weight is on its die.
struct Load {
  std::string setting;
  std::vector<DieMemory> dies;
  std::uint64_t weight_bytes = 0;
  double seconds = 0;
  double cpu_seconds = 0;  // Of all processes, like the next.
  std::uint64_t peak_host_bytes = 0;
};

struct Results {
  std::string model;
  arch::Facts facts;
  rig::RigInfo rig;
  std::string device;
  std::optional<kernels::Ceilings> ceilings;  // Of one die.
  std::vector<Load> loads;
  std::vector<Row> rows;
};

// Throws launch::OptionError.
void validate(const Options& options);

Results run(launch::Session& session, const Options& options);

std::string as_json(const Results& results);
std::string as_text(const Results& results);

}  // namespace diemux::bench
