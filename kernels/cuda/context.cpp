#include "kernels/cuda/context.h"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

#include "kernels/cuda/images.h"

namespace diemux::kernels::cuda {
namespace {

DieInfo describe(const Lease& lease, CUdevice device) {
  const Driver& driver = Driver::get();
  DieInfo info;
  std::array<char, 256> text{};
  driver.cuDeviceGetName(lease, text.data(), static_cast<int>(text.size()), device);
  info.name = text.data();
  driver.cuDeviceGetPCIBusId(lease, text.data(), static_cast<int>(text.size()), device);
  info.bus_id = text.data();
  for (char& c : info.bus_id) c = static_cast<char>(std::tolower(c));
  CUuuid uuid{};
  driver.cuDeviceGetUuid(lease, &uuid, device);
  for (const char byte : uuid.bytes) {
    info.uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  }
  std::size_t total = 0;
  driver.cuDeviceTotalMem(lease, &total, device);
  info.total_bytes = total;
  return info;
}

CUdevice choose_device(const Lease& lease, const Options& options) {
  const std::vector<DieInfo> gpus = list_gpus(lease);
  std::string seen;
  for (const DieInfo& gpu : gpus) seen += (seen.empty() ? "" : ", ") + gpu.bus_id;
  if (options.must_be_alone && gpus.size() > 1) {
    throw DieError(fmt::format(
        "this worker can open {} GPUs ({}) but must see only its own: the others may be out of the "
        "slot. Check the owners and modes of /dev/nvidia*.",
        gpus.size(), seen));
  }
  const auto found = std::find_if(gpus.begin(), gpus.end(), [&](const DieInfo& gpu) {
    return options.bus_id.empty() || strcasecmp(gpu.bus_id.c_str(), options.bus_id.c_str()) == 0;
  });
  if (found == gpus.end()) {
    throw DieError(fmt::format("the driver has no GPU at {}; it has: {}. Run `diemux doctor`.",
                               options.bus_id.empty() ? "any address" : options.bus_id,
                               seen.empty() ? "none" : seen));
  }
  CUdevice device = 0;
  Driver::get().cuDeviceGet(lease, &device, static_cast<int>(found - gpus.begin()));
  return device;
}

std::string with_variant(const std::string& name, const std::string& variant) {
  return variant.empty() ? name : name + "_" + variant;
}

}  // namespace

std::vector<DieInfo> list_gpus(const Lease& lease) {
  const Driver& driver = Driver::get();
  driver.cuInit(lease, 0);
  int count = 0;
  driver.cuDeviceGetCount(lease, &count);
  std::vector<DieInfo> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    driver.cuDeviceGet(lease, &device, ordinal);
    gpus.push_back(describe(lease, device));
  }
  return gpus;
}

Context::Context(const Lease& lease, const Options& options)
    : device_(choose_device(lease, options)) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver.cuDeviceGetAttribute(lease, &value, which, device_);
    return value;
  };
  multiprocessors_ = options.multiprocessors > 0
                         ? options.multiprocessors
                         : attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  cache_bytes_ = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (major * 10 + minor < 37) {
    const DieInfo gpu = describe(lease, device_);
    throw DieError(
        fmt::format("the {} at {} is sm_{}{}, and diemux needs sm_37 or later. Choose "
                    "other dies with --die-ids.",
                    gpu.name, gpu.bus_id, major, minor));
  }
  const bool is_sm37 = major == 3;
  const char* forced = std::getenv("DIEMUX_FORCE_PTX");
  takes_cubins_ = is_sm37 && (forced == nullptr || std::string_view(forced) != "1");

  CUcontext context = nullptr;
  driver.cuCtxCreate(lease, &context, CU_CTX_SCHED_BLOCKING_SYNC | CU_CTX_MAP_HOST, device_);
  if (is_sm37) {
    // Kepler's L1 does not cache global loads, and only wide banks serve 64 bits a lane per clock.
    driver.cuCtxSetCacheConfig(lease, CU_FUNC_CACHE_PREFER_SHARED);
    driver.cuCtxSetSharedMemConfig(lease, CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE);
  }
  driver.cuStreamCreate(lease, &stream, CU_STREAM_NON_BLOCKING);
}

DieInfo Context::info(const Lease& lease) const {
  DieInfo info = describe(lease, device_);
  std::size_t free = 0;
  std::size_t total = 0;
  driver.cuMemGetInfo(lease, &free, &total);
  info.free_bytes = free;
  return info;
}

void Context::share(const Lease& lease, std::span<std::byte> memory) {
  driver.cuMemHostRegister(lease, memory.data(), memory.size(), CU_MEMHOSTREGISTER_DEVICEMAP);
  CUdeviceptr device = 0;
  driver.cuMemHostGetDevicePointer(lease, &device, memory.data(), 0);
  shared_.push_back({memory, device});
}

CUdeviceptr Context::device_address(const void* host, std::size_t bytes) const {
  for (const SharedRange& range : shared_) {
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(host) -
                                  reinterpret_cast<std::uintptr_t>(range.host.data());
    if (offset < range.host.size() && bytes <= range.host.size() - offset) {
      return range.device + offset;
    }
  }
  throw DieError("the die was given host memory that was not shared with it");
}

CUmodule Context::module(const Lease& lease, const std::string& name) {
  if (const auto found = modules_.find(name); found != modules_.end()) return found->second;
  for (const Image* image = diemux_cuda_images; image->name != nullptr; ++image) {
    if (name != image->name) continue;
    CUmodule loaded = nullptr;
    if (takes_cubins_) {
      const CUresult result = driver.cuModuleLoadData.attempt(lease, &loaded, image->cubin);
      if (result == CUDA_SUCCESS) return modules_[name] = loaded;
      takes_cubins_ = false;
      fmt::print(stderr,
                 "diemux: warning: the driver refused the machine code of {} (error {}). It now "
                 "compiles the PTX, which takes longer and may run slower\n",
                 name, static_cast<int>(result));
    }
    driver.cuModuleLoadData(lease, &loaded, image->ptx);
    return modules_[name] = loaded;
  }
  throw DieError(fmt::format("this build has no kernel module {}", name));
}

CUfunction Context::function(const Lease& lease, const KernelName& name) {
  CUfunction found = nullptr;
  driver.cuModuleGetFunction(lease, &found, module(lease, with_variant(name.source, name.variant)),
                             with_variant(name.stem, name.variant).c_str());
  return found;
}

std::uint32_t Context::resident_blocks(const Lease& lease, const Launch& launch) {
  int per_multiprocessor = 0;
  driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
      lease, &per_multiprocessor, function(lease, launch.kernel), static_cast<int>(launch.threads),
      launch.shared_bytes);
  return per_multiprocessor * multiprocessors_;
}

CUDA_KERNEL_NODE_PARAMS Context::resolve(const Lease& lease, const Launch& launch,
                                         void*& argument) {
  const Grid& grid = launch.grid;
  argument = const_cast<std::byte*>(launch.argument);
  return {function(lease, launch.kernel),
          grid.x,
          grid.y,
          grid.z,
          launch.threads,
          1,
          1,
          launch.shared_bytes,
          &argument,
          nullptr};
}

void Context::run(const Lease& lease, const CUDA_KERNEL_NODE_PARAMS& kernel) const {
  driver.cuLaunchKernel(lease, kernel.func, kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ,
                        kernel.blockDimX, 1, 1, kernel.sharedMemBytes, stream, kernel.kernelParams,
                        nullptr);
}

void Context::run(const Lease& lease, const Launch& launch) {
  void* argument = nullptr;
  run(lease, resolve(lease, launch, argument));
}

void Stopwatch::mark(const Lease& lease) {
  context_.driver.cuEventCreate(lease, &events_.emplace_back(), CU_EVENT_DEFAULT);
  context_.driver.cuEventRecord(lease, events_.back(), context_.stream);
}

std::vector<double> Stopwatch::laps(const Lease& lease) {
  context_.synchronize(lease);
  std::vector<double> seconds;
  for (std::size_t i = 1; i < events_.size(); ++i) {
    float milliseconds = 0;
    context_.driver.cuEventElapsedTime(lease, &milliseconds, events_[i - 1], events_[i]);
    seconds.push_back(milliseconds * 1e-3);
  }
  for (CUevent event : events_) context_.driver.cuEventDestroy(lease, event);
  events_.clear();
  return seconds;
}

}  // namespace diemux::kernels::cuda
