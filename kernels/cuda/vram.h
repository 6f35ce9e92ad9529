#pragma once

// A program's VRAM: one allocation, or for tests one for each piece, between guard bytes.

#include <vector>

#include "kernels/cuda/context.h"
#include "kernels/cuda/memory_plan.h"

namespace diemux::kernels::cuda {

class Vram {
 public:
  // Releases what was there before.
  void allocate(const Lease& lease, const Context& context, const Program& program, bool guards);
  void release(const Lease& lease, const Context& context);
  // Throws DieError if a kernel wrote outside a piece. The stream must be idle.
  void check_guards(const Lease& lease, const Context& context) const;

  const Pieces& addresses() const { return addresses_; }
  std::uint64_t allocated_bytes() const { return allocated_bytes_; }

 private:
  CUdeviceptr take(const Lease& lease, const Context& context, std::uint64_t bytes);

  Pieces addresses_;
  std::vector<CUdeviceptr> allocations_;
  std::vector<CUdeviceptr> guards_;
  std::uint64_t allocated_bytes_ = 0;
};

}  // namespace diemux::kernels::cuda
