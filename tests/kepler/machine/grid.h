#pragma once

// One launch of a kernel, and its blocks.

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/kepler/machine/kernel.h"
#include "tests/kepler/machine/memory.h"

namespace diemux::kepler {

struct Grid {
  // Throws Error for a shape that a K80 would refuse. `argument` is the kernel's argument_bytes.
  Grid(const Kernel& launched, std::array<std::uint32_t, 3> block_counts,
       std::uint32_t block_threads, std::uint32_t dynamic_shared_bytes, const void* argument,
       Memory& addressable);

  std::uint64_t block_count() const { return std::uint64_t{blocks[0]} * blocks[1] * blocks[2]; }
  std::span<const Word> argument() const {
    return std::span(constants).subspan(kArgumentAt / 4, kernel.argument_bytes / 4);
  }

  const Kernel& kernel;
  std::array<std::uint32_t, 3> blocks;
  std::uint32_t threads;
  std::uint32_t shared_bytes;  // Static and dynamic.
  std::vector<Word> constants;
  Memory& memory;
  Journal* journal = nullptr;  // Takes every store to global memory, if it is set.
};

// What a block's warps share.
struct Block {
  // Makes this block number `index` of the grid. Its shared memory holds NaNs.
  void start(const Grid& grid, std::uint64_t index);

  std::array<std::uint32_t, 3> place{};
  std::uint32_t seat = 0;  // Among the blocks that its multiprocessor holds.
  std::vector<std::byte> shared;
  std::bitset<1024> locks;  // Kepler builds atomics on shared memory from locks.
};

// Runs the blocks in turn, and each warp alone until it meets a barrier, so that a missing barrier
// gives a wrong result every time. Returns the count of warp instructions. Throws Error.
std::uint64_t run(const Grid& grid);
// The same for some blocks.
std::uint64_t run_blocks(const Grid& grid, std::span<const std::uint64_t> indices);

}  // namespace diemux::kepler
