#pragma once

// What the owner, the server and a model's workers take from the host.

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <vector>

#include "daemon/pipeline/die_pipeline.h"

namespace diemux::bench {

// The owner and those dies' processes. The server is the caller.
std::vector<pid_t> other_processes(std::span<const pipeline::DieCounters> dies);

// Each is a sum over the server and `others`.
double cpu_seconds(std::span<const pid_t> others);
// Of each one's own peak. What they share (the rings, the program, the libraries) counts once.
std::uint64_t peak_resident_bytes(std::span<const pid_t> others);

// Reading another's count allocates, so the two are apart.
std::uint64_t own_page_faults();
std::uint64_t page_faults_of(std::span<const pid_t> others);

}  // namespace diemux::bench
