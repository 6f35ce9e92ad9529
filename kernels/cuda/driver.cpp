#include "kernels/cuda/driver.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include "kernels/die/die.h"

#define DIEMUX_QUOTE(symbol) #symbol

namespace diemux::kernels::cuda {
namespace {

const char* remedy(CUresult result) {
  switch (result) {
    case CUDA_ERROR_UNKNOWN:
      return "The nvidia_uvm module is probably not loaded: run `diemux rig up`, or "
             "`modprobe nvidia_uvm` on an ordinary board.";
    case CUDA_ERROR_INVALID_DEVICE:
      return "The driver could not start the die, usually because MSI fails on its slot: load "
             "nvidia with NVreg_EnableMSI=0. `diemux doctor` checks for it.";
    case CUDA_ERROR_NO_DEVICE:
      return "No GPU is bound to the driver, or this user may not open /dev/nvidia*. Run "
             "`diemux doctor`.";
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return "The driver is older than the kernels' PTX. Install driver 470 or later, and build "
             "with scripts/build, which keeps the PTX at ISA 7.4 or below.";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return "libcuda and the kernel module are of different versions. Reinstall the driver, and "
             "reload its modules.";
    case CUDA_ERROR_OUT_OF_MEMORY:
      return "Stop whatever else uses this GPU, or ask for a smaller --ctx or more --dies.";
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
      return "The die's context is lost. Look for an Xid line in the kernel log, and run "
             "`diemux selftest`.";
    default:
      return "Run `diemux doctor`.";
  }
}

}  // namespace

const Driver& Driver::get() {
  static const Driver driver;
  return driver;
}

Driver::Driver() {
  // Never closed: the driver's threads and exit handlers live in it.
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw DieError(fmt::format(
        "cannot load the NVIDIA driver's library ({}). Install the driver; a K80 needs 470.",
        dlerror()));
  }
  const auto find = [library]<typename Function>(DriverCall<Function>& call, const char* symbol) {
    call.function_ = reinterpret_cast<Function*>(dlsym(library, symbol));
    call.name_ = symbol;
    if (call.function_ == nullptr) {
      throw DieError(fmt::format("the NVIDIA driver has no {}. Install 470 or later.", symbol));
    }
  };
#define X(call) find(call, DIEMUX_QUOTE(call));
  DIEMUX_DRIVER_CALLS(X)
#undef X
}

void Driver::fail(const std::string& what, CUresult result) const {
  // These two only look up text, so they need no lease.
  const char* name = nullptr;
  const char* meaning = nullptr;
  cuGetErrorName.function_(result, &name);
  cuGetErrorString.function_(result, &meaning);
  throw DieError(fmt::format("{} failed with error {} ({}: {}). {}", what, static_cast<int>(result),
                             name != nullptr ? name : "no name",
                             meaning != nullptr ? meaning : "no description", remedy(result)));
}

}  // namespace diemux::kernels::cuda
