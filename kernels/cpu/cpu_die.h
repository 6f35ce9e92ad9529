#pragma once

// The die made of host threads, and the reference for every operation. Its results are the same,
// bit for bit, for any thread count, instruction set, chunk size and batch-mates.

#include <cstdint>
#include <memory>

#include "kernels/die/die.h"

namespace diemux::kernels::cpu {

struct Options {
  // At most 16. 0 takes one for each core that the process may use. They start in load().
  std::uint32_t threads = 0;
  // The size of the die; load() refuses a program that needs more. 0 is no limit.
  std::uint64_t memory_bytes = 0;
  // Off keeps to baseline x86-64 even where the CPU has AVX2.
  bool allow_avx2 = true;
};

// Each of its queue_ calls does the work before it returns.
std::unique_ptr<Die> open_die(const Options& options = {});

// Exactly what Die::load allocates.
Footprint footprint(const Program& program);

// The RAM that this process could still take without swapping, within its cgroups' limits.
std::uint64_t available_host_bytes();

}  // namespace diemux::kernels::cpu
