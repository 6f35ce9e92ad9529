#include "tests/kernels/bench/green_contexts.h"

#include <cuda.h>
#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "kernels/die/die.h"
#include "kernels/ops/exchange.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the linker's name.
extern "C" void* __real_dlsym(void* library, const char* name);

namespace diemux::kernels {
namespace {

// CUDA 11's header has none of these. This is CUdevResource.
struct Resource {
  std::int32_t type;
  std::array<std::byte, 92> private_bytes;
  std::uint32_t multiprocessors;
  std::array<std::byte, 44> spare_bytes;
};
constexpr int kMultiprocessorResource = 1;
constexpr unsigned kIgnoreClusters = 1;
constexpr unsigned kWithDefaultStream = 1;

void* driver = nullptr;

template <typename... Arguments>
CUresult attempt(const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<CUresult (*)(Arguments...)>(__real_dlsym(driver, name));
  if (function == nullptr) throw DieError(fmt::format("the driver is too old to have {}", name));
  return function(arguments...);
}

template <typename... Arguments>
void call(const char* name, Arguments... arguments) {
  if (const CUresult result = attempt(name, arguments...); result != CUDA_SUCCESS) {
    throw DieError(fmt::format("{} failed with error {}", name, static_cast<int>(result)));
  }
}

// Only the parts of one split are sure not to overlap.
Resource next_slice(CUdevice device) {
  static std::mutex mutex;
  static std::array<Resource, kMaxRanks> slices;
  static unsigned count = 0;
  static unsigned taken = 0;
  const std::lock_guard lock(mutex);
  if (count == 0) {
    CUcontext primary = nullptr;
    Resource whole{};
    call("cuDevicePrimaryCtxRetain", &primary, device);
    call("cuDeviceGetDevResource", device, &whole, kMultiprocessorResource);
    count = slices.size();
    call("cuDevSmResourceSplitByCount", slices.data(), &count, &whole, nullptr, kIgnoreClusters,
         kSliceMultiprocessors);
  }
  if (taken == count || slices.at(taken).multiprocessors != kSliceMultiprocessors) {
    throw DieError(fmt::format("the GPU has only {} slices of {} multiprocessors", taken,
                               kSliceMultiprocessors));
  }
  return slices.at(taken++);
}

CUresult create_context(CUcontext* context, unsigned /*flags*/, CUdevice device) {
  Resource slice = next_slice(device);
  void* description = nullptr;
  void* green = nullptr;
  call("cuDevResourceGenerateDesc", &description, &slice, 1U);
  call("cuGreenCtxCreate", &green, description, device, kWithDefaultStream);
  call("cuCtxFromGreenCtx", context, green);
  return attempt("cuCtxSetCurrent", *context);
}

// The slices have one address space, so the first has done it for all.
CUresult register_memory(void* memory, std::size_t bytes, unsigned flags) {
  const CUresult result = attempt("cuMemHostRegister_v2", memory, bytes, flags);
  return result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED ? CUDA_SUCCESS : result;
}

}  // namespace

// A rank that waits for another must hold up neither its kernels' loading nor its queue.
void prepare_driver_for_slices() {
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the linker's name.
extern "C" void* __wrap_dlsym(void* library, const char* name) {
  driver = library;
  if (name == std::string_view("cuCtxCreate_v2")) return reinterpret_cast<void*>(create_context);
  if (name == std::string_view("cuMemHostRegister_v2")) {
    return reinterpret_cast<void*>(register_memory);
  }
  return __real_dlsym(library, name);
}

}  // namespace diemux::kernels
