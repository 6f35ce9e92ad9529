#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "kernels/cuda/chain_arguments.h"

namespace diemux::kernels::cuda {

// The kernel STEM_VARIANT of the module SOURCE_VARIANT; without a variant, STEM of SOURCE.
struct KernelName {
  std::string source;
  std::string stem;
  std::string variant;
};

struct Grid {
  std::uint32_t x = 1;
  std::uint32_t y = 1;
  std::uint32_t z = 1;
};

// One kernel launch, described without a driver.
struct Launch {
  template <typename Args>
  Launch(KernelName name, Grid blocks, std::uint32_t block_threads, const Args& args)
      : kernel(std::move(name)), grid(blocks), threads(block_threads) {
    static_assert(sizeof args <= sizeof argument);
    std::memcpy(argument, &args, sizeof args);
  }

  KernelName kernel;
  Grid grid;
  std::uint32_t threads;
  std::uint32_t shared_bytes = 0;
  std::size_t operation = 0;  // The one that a profile charges.
  alignas(8) std::byte argument[sizeof(ChainArgs)]{};
};

}  // namespace diemux::kernels::cuda
