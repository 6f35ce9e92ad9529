#include <dlfcn.h>
#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "daemon/protocol/clock.h"
#include "daemon/worker/sensors.h"
#include "daemon/worker/tuning.h"
#include "kernels/die/die.h"

namespace diemux::worker {
namespace {

using protocol::Clock;

// The little of nvml.h that is needed. Every call returns 0 for success.
using Handle = void*;
constexpr int kInvalidArgument = 2;
constexpr int kNotSupported = 3;
constexpr int kNoPermission = 4;
constexpr int kLibraryNotFound = 12;
constexpr int kFunctionNotFound = 13;
constexpr int kDisabled = 0;
constexpr int kEnabled = 1;
constexpr int kGpuSensor = 0;
constexpr unsigned long long kXidCriticalError = 0x8;
struct EventData {
  Handle device;
  unsigned long long type;
  unsigned long long data;
  unsigned gpu_instance;
  unsigned compute_instance;
};

// Asking takes the slot from work, and a die heats up over many seconds.
constexpr std::chrono::seconds kInterval{1};
constexpr int kMaxEvents = 16;

// One GPU. The library stays loaded and initialized until the process ends.
class Gpu {
 public:
  explicit Gpu(const std::string& bus_id) {
    status = call("nvmlInit_v2");
    if (status == 0) status = call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.c_str(), &device);
  }

  template <typename... Arguments>
  int call(const char* name, Arguments... arguments) const {
    if (library_ == nullptr) return kLibraryNotFound;
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    return function != nullptr ? function(arguments...) : kFunctionNotFound;
  }

  int status = 0;
  Handle device = nullptr;

 private:
  void* library_ = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
};

class NvmlSensors final : public Sensors {
 public:
  explicit NvmlSensors(const Gpu& gpu) : gpu_(gpu) {
    has_events_ = gpu.call("nvmlEventSetCreate", &events_) == 0 &&
                  gpu.call("nvmlDeviceRegisterEvents", gpu.device, kXidCriticalError, events_) == 0;
  }

  Reading read(const kernels::Lease& lease) override {
    lease.check();
    Reading reading;
    if (Clock::now() < next_) return reading;
    next_ = Clock::now() + kInterval;
    unsigned degrees = 0;
    if (gpu_.call("nvmlDeviceGetTemperature", gpu_.device, kGpuSensor, &degrees) == 0) {
      reading.temperature_c = degrees;
    }
    EventData event{};
    for (int i = 0; has_events_ && i < kMaxEvents; ++i) {
      if (gpu_.call("nvmlEventSetWait_v2", events_, &event, 0U) != 0) break;
      if (event.type == kXidCriticalError) reading.xid = static_cast<std::uint32_t>(event.data);
    }
    return reading;
  }

  void expire() override { next_ = {}; }

 private:
  Gpu gpu_;
  Handle events_ = nullptr;
  bool has_events_ = false;
  protocol::Time next_;
};

void require(int status, const char* what) {
  if (status == 0) return;
  const char* remedy = "leave the setting out";
  if (status == kInvalidArgument) remedy = "choose a value that the card supports";
  if (status == kNoPermission) remedy = "start diemux as root";
  if (status == kLibraryNotFound) remedy = "install the driver's libnvidia-ml.so.1";
  throw kernels::DieError(fmt::format("cannot {} (NVML error {}); {}", what, status, remedy));
}

// Capabilities belong to threads, and each can drop only its own.
void drop_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  const std::array<__user_cap_data_struct, 2> none{};
  const auto threads = std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  if (syscall(SYS_capset, &header, none.data()) != 0 || threads != 1) {
    throw kernels::DieError("its worker cannot give up its privilege; leave out the GPU settings");
  }
}

}  // namespace

std::unique_ptr<Sensors> open_nvml(const kernels::Lease& lease, const std::string& bus_id) {
  lease.check();
  const Gpu gpu(bus_id);
  return gpu.status == 0 ? std::make_unique<NvmlSensors>(gpu) : nullptr;
}

void tune(const kernels::Lease& lease, const std::string& bus_id, const Tuning& tuning) {
  lease.check();
  const Gpu gpu(bus_id);
  require(gpu.status, "reach it through NVML");
  if (tuning.persistence) {
    require(gpu.call("nvmlDeviceSetPersistenceMode", gpu.device, kEnabled), "set persistence mode");
  }
  if (tuning.power_limit_w != 0) {
    require(gpu.call("nvmlDeviceSetPowerManagementLimit", gpu.device, 1000 * tuning.power_limit_w),
            "set its power limit");
  }
  if (tuning.core_mhz != 0) {
    require(
        gpu.call("nvmlDeviceSetApplicationsClocks", gpu.device, tuning.memory_mhz, tuning.core_mhz),
        "set its clocks");
    // Or a K80 boosts past them. NVML takes this only in persistence mode, and only on older cards.
    if (tuning.persistence) {
      const int status = gpu.call("nvmlDeviceSetAutoBoostedClocksEnabled", gpu.device, kDisabled);
      if (status != kNotSupported) require(status, "turn off its auto boost");
    }
  }
  drop_capabilities();
}

}  // namespace diemux::worker
