#include "kernels/cuda/vram.h"

#include <fmt/core.h>

#include <algorithm>

namespace diemux::kernels::cuda {
namespace {

constexpr std::size_t kGuardBytes = 256;
// All ones is a NaN in every float type, so reading a guard or an unwritten value shows too.
constexpr unsigned char kPoison = 0xFF;

}  // namespace

CUdeviceptr Vram::take(const Lease& lease, const Context& context, std::uint64_t bytes) {
  CUdeviceptr address = 0;
  const CUresult result = context.driver.cuMemAlloc.attempt(lease, &address, bytes);
  if (result != CUDA_SUCCESS) {
    context.driver.fail(fmt::format("allocating {} MiB of VRAM, with {} MiB free,", bytes >> 20,
                                    context.info(lease).free_bytes >> 20),
                        result);
  }
  allocations_.push_back(address);
  allocated_bytes_ += bytes;
  context.driver.cuMemsetD8Async(lease, address, kPoison, bytes, context.stream);
  return address;
}

void Vram::allocate(const Lease& lease, const Context& context, const Program& program,
                    bool guards) {
  release(lease, context);
  const Pieces sizes = piece_sizes(program);
  addresses_ = sizes;
  CUdeviceptr next = guards ? 0 : take(lease, context, footprint(program).total());
  addresses_.for_each([&](std::uint64_t& piece) {
    const std::uint64_t bytes = piece;
    if (guards && bytes > 0) {
      next = take(lease, context, bytes + 2 * kGuardBytes) + kGuardBytes;
      guards_.insert(guards_.end(), {next - kGuardBytes, next + bytes});
    }
    piece = bytes > 0 ? next : 0;
    next += padded(bytes);
  });
  for (const Scratch counters : {kStep, kArrivals, kProgress, kExchange}) {
    if (sizes.scratch[counters] == 0) continue;
    context.driver.cuMemsetD8Async(lease, addresses_.scratch[counters], 0, sizes.scratch[counters],
                                   context.stream);
  }
}

void Vram::release(const Lease& lease, const Context& context) {
  for (; !allocations_.empty(); allocations_.pop_back()) {
    context.driver.cuMemFree(lease, allocations_.back());
  }
  *this = {};
}

void Vram::check_guards(const Lease& lease, const Context& context) const {
  if (guards_.empty()) return;
  std::vector<unsigned char> seen(guards_.size() * kGuardBytes);
  for (std::size_t i = 0; i < guards_.size(); ++i) {
    context.driver.cuMemcpyDtoHAsync(lease, &seen[i * kGuardBytes], guards_[i], kGuardBytes,
                                     context.stream);
  }
  context.synchronize(lease);
  const auto damaged =
      std::find_if(seen.begin(), seen.end(), [](unsigned char byte) { return byte != kPoison; });
  if (damaged == seen.end()) return;
  const std::size_t guard = (damaged - seen.begin()) / kGuardBytes;
  throw DieError(fmt::format("a kernel wrote {} allocation {}", guard % 2 == 0 ? "before" : "after",
                             guard / 2));
}

}  // namespace diemux::kernels::cuda
