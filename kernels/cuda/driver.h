#pragma once

// The CUDA driver, loaded at run time so that diemux starts on a machine without one.

#include <cuda.h>

#include <string>

#include "kernels/die/lease.h"

// Every call that we make. cuda.h renames some to their versioned symbols; driver 470 must export
// each result.
// clang-format off
#define DIEMUX_DRIVER_CALLS(X) \
  X(cuInit) X(cuGetErrorName) X(cuGetErrorString) \
  X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDeviceGetCount) X(cuDeviceGetName) \
  X(cuDeviceGetPCIBusId) X(cuDeviceGetUuid) X(cuDeviceTotalMem) \
  X(cuCtxCreate) X(cuCtxSetCacheConfig) X(cuCtxSetSharedMemConfig) \
  X(cuMemAlloc) X(cuMemFree) X(cuMemGetInfo) X(cuMemHostGetDevicePointer) X(cuMemHostRegister) \
  X(cuMemcpyDtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyHtoDAsync) X(cuMemsetD8Async) \
  X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) \
  X(cuModuleGetFunction) X(cuModuleLoadData) X(cuLaunchKernel) \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuStreamCreate) X(cuStreamQuery) X(cuStreamSynchronize) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventElapsedTime) X(cuEventRecord) \
  X(cuGraphAddKernelNode) X(cuGraphCreate) X(cuGraphDestroy) X(cuGraphExecDestroy) \
  X(cuGraphInstantiate) X(cuGraphLaunch) X(cuGraphUpload)
// clang-format on

namespace diemux::kernels::cuda {

// A driver function that can be called only with a lease.
template <typename Function>
class DriverCall {
 public:
  // Throws DieError unless the call succeeds.
  template <typename... Arguments>
  void operator()(const Lease& lease, Arguments... arguments) const;

  template <typename... Arguments>
  CUresult attempt(const Lease& lease, Arguments... arguments) const {
    lease.check();
    return function_(arguments...);
  }

 private:
  friend class Driver;
  Function* function_ = nullptr;
  const char* name_ = nullptr;
};

class Driver {
 public:
  // Loads the library on first use, which touches no device. Throws DieError without one.
  static const Driver& get();

#define X(call) DriverCall<decltype(::call)> call;
  DIEMUX_DRIVER_CALLS(X)
#undef X

  // Throws DieError with the result's name and, if we know it, the remedy.
  [[noreturn]] void fail(const std::string& what, CUresult result) const;

 private:
  Driver();
};

template <typename Function>
template <typename... Arguments>
void DriverCall<Function>::operator()(const Lease& lease, Arguments... arguments) const {
  const CUresult result = attempt(lease, arguments...);
  if (result != CUDA_SUCCESS) Driver::get().fail(name_, result);
}

}  // namespace diemux::kernels::cuda
