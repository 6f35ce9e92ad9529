#pragma once

// The CUDA die is the emulator or, with DIEMUX_REAL_GPU, a GPU.

#include <dlfcn.h>

#include <filesystem>

#include "kernels/cpu/cpu_die.h"
#include "kernels/cuda/cuda_die.h"
#include "kernels/selftest/player.h"

namespace diemux::kernels::selftest {

inline std::unique_ptr<Die> open_cpu() {
  return cpu::open_die({.threads = 1});
}

inline std::unique_ptr<Die> open_cuda() {
  const auto build = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  if (std::getenv("DIEMUX_REAL_GPU") == nullptr &&
      dlopen((build / "emulator/libcuda.so.1").c_str(), RTLD_NOW) == nullptr) {
    throw DieError(dlerror());
  }
  return cuda::open_die(Lease::permanent(), {.guards = true, .multiprocessors = 2});
}

}  // namespace diemux::kernels::selftest
