#pragma once

// Tests and measures a die, apart from any program.

#include "kernels/cuda/context.h"

namespace diemux::kernels::cuda {

Ceilings measure_ceilings(const Lease& lease, Context& context);

// VRAM that holds a known pattern.
class Pattern {
 public:
  void write(const Lease& lease, Context& context, std::uint64_t bytes, std::uint32_t seed);
  std::uint64_t count_errors(const Lease& lease, Context& context, std::uint32_t seed) const;

 private:
  void run(const Lease& lease, Context& context, const char* kernel, std::uint32_t seed) const;

  CUdeviceptr memory_ = 0;  // Each block's count of errors, then the words.
  std::uint64_t words_ = 0;
};

}  // namespace diemux::kernels::cuda
