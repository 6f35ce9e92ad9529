#pragma once

// The die made of host threads, and the reference for every operation. Its results are the same,
// bit for bit, for any thread count, instruction set, chunk size and batch-mates.

#include <cstdint>
#include <memory>

#include "kernels/die/die.h"

namespace diemux::kernels::cpu {

struct Options {
  // 0 takes one for each of the fastest cores that the process may use.
  std::uint32_t threads = 0;
  // Compute in a child process, which goes on while the caller is stopped, as a GPU would. It is
  // forked by load(), has a session of its own, and is killed when the calling thread ends. All
  // that is shared must then be MAP_SHARED, and be shared before load().
  // Otherwise each queue_ call does its work before it returns.
  bool own_process = false;
  // The size of the die; load() refuses a program that needs more. 0 is no limit.
  std::uint64_t memory_bytes = 0;
  // Off keeps to baseline x86-64 even where the CPU has AVX2.
  bool allow_avx2 = true;
};

std::unique_ptr<Die> open_die(const Options& options = {});

// Exactly what Die::load allocates.
Footprint footprint(const Program& program);

// The RAM that this process could still take without swapping, within its cgroups' limits.
std::uint64_t available_host_bytes();

}  // namespace diemux::kernels::cpu
