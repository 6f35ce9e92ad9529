#pragma once

// One GPU's context and stream, with its modules and the host memory that it may use.

#include <map>
#include <span>
#include <string>
#include <vector>

#include "kernels/cuda/cuda_die.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/launch.h"

namespace diemux::kernels::cuda {

class Context {
 public:
  // Makes the context current on this thread, which must make all later calls.
  Context(const Lease& lease, const Options& options);

  DieInfo info(const Lease& lease) const;
  std::uint32_t multiprocessors() const { return multiprocessors_; }
  std::uint32_t cache_bytes() const { return cache_bytes_; }

  void share(const Lease& lease, std::span<std::byte> memory);
  // The die's address for shared host memory.
  CUdeviceptr device_address(const void* host, std::size_t bytes) const;

  std::uint32_t resident_blocks(const Lease& lease, const Launch& launch);
  // Loads the kernel's module if need be. The result points to `argument`, which is set to the
  // launch's own.
  CUDA_KERNEL_NODE_PARAMS resolve(const Lease& lease, const Launch& launch, void*& argument);
  void run(const Lease& lease, const CUDA_KERNEL_NODE_PARAMS& kernel) const;
  void run(const Lease& lease, const Launch& launch);
  void synchronize(const Lease& lease) const { driver.cuStreamSynchronize(lease, stream); }

  const Driver& driver = Driver::get();
  CUstream stream = nullptr;

 private:
  struct SharedRange {
    std::span<std::byte> host;
    CUdeviceptr device;
  };

  CUmodule module(const Lease& lease, const std::string& name);
  CUfunction function(const Lease& lease, const KernelName& name);

  CUdevice device_ = 0;
  std::uint32_t multiprocessors_ = 0;
  std::uint32_t cache_bytes_ = 0;
  bool takes_cubins_ = false;
  std::map<std::string, CUmodule> modules_;
  std::vector<SharedRange> shared_;
};

// Measures the time between points in the stream.
class Stopwatch {
 public:
  explicit Stopwatch(const Context& context) : context_(context) {}

  void mark(const Lease& lease);
  // Waits, and gives the seconds from each mark to the next. The stopwatch is then empty.
  std::vector<double> laps(const Lease& lease);

 private:
  const Context& context_;
  std::vector<CUevent> events_;
};

template <typename T>
T* device_pointer(CUdeviceptr address) {
  return reinterpret_cast<T*>(address);
}

}  // namespace diemux::kernels::cuda
