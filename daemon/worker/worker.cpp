#include "daemon/worker/worker.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "daemon/protocol/bulletin.h"
#include "daemon/protocol/shared_memory.h"
#include "daemon/worker/detached_die.h"
#include "daemon/worker/executor.h"
#include "daemon/worker/sensors.h"
#include "daemon/worker/simulated_die.h"
#include "daemon/worker/timed_die.h"
#include "kernels/cpu/cpu_die.h"
#if __has_include("kernels/cuda/cuda_die.h")
#include "kernels/cuda/cuda_die.h"
#endif

namespace diemux::worker {
namespace {

using kernels::Lease;
using protocol::Mapping;

std::unique_ptr<kernels::Die> open_backend(const Lease& lease, const call::Open& options,
                                           const Settings& settings) {
  if (settings.backend == Backend::kTimed) return open_timed_die(settings.memory_bytes);
  if (settings.backend == Backend::kCpu) {
    return kernels::cpu::open_die(
        {.threads = settings.threads, .memory_bytes = settings.memory_bytes});
  }
#if __has_include("kernels/cuda/cuda_die.h")
  return kernels::cuda::open_die(lease, {.bus_id = settings.bus_id,
                                         .must_be_alone = settings.confined,
                                         .graphs = options.graphs,
                                         .guards = options.guards});
#else
  (void)lease;
  (void)options;
  throw kernels::DieError("this build has no cuda backend");
#endif
}

class Worker {
 public:
  Worker(protocol::WorkerStart start, const Settings& settings)
      : start_(std::move(start)), settings_(settings) {
    executor_.on_failure = [this](const Lease& held) {
      if (sensors_) sensors_->expire();
      read_sensors(held);
    };
  }

  [[noreturn]] void run() {
    const auto out_of_slot = [](const Fault& fault) { return fault.kind == FaultKind::kOutOfSlot; };
    if (std::any_of(settings_.faults.begin(), settings_.faults.end(), out_of_slot)) {
      open(lease(), {});
    }
    start_.owner.send(protocol::Release{});
    while (true) {
      protocol::wait_readable(start_.doorbell.fd(), protocol::kNever);
      start_.doorbell.answer();
      // Before any destructor: the driver cleans up as the process ends, while it has the slot.
      if (bulletin_.dies[start_.die].retire != 0) _exit(0);
      const bool allocated = executor_.drain(lease());
      read_sensors(lease());
      if (start_.exclusive) start_.owner.send(protocol::Release{queue_.made, allocated});
    }
  }

 private:
  Lease lease() const {
    return start_.exclusive ? Lease(bulletin_.holder, start_.die) : Lease::permanent();
  }

  void read_sensors(const Lease& lease) {
    if (!sensors_) return;
    const Reading reading = sensors_->read(lease);
    if (reading.temperature_c) queue_.temperature_c = *reading.temperature_c;
    if (reading.xid) queue_.xid = *reading.xid;
  }

  std::unique_ptr<kernels::Die> open(const Lease& lease, const call::Open& options) {
    lease.check();
    if (settings_.tuning.is_wanted()) tune(lease, settings_.bus_id, settings_.tuning);
    const OpenDie backend = [this](const Lease& held, const call::Open& how) {
      return open_backend(held, how, settings_);
    };
    std::unique_ptr<kernels::Die> die =
        start_.exclusive && settings_.backend != Backend::kCuda
            ? open_detached(backend, options, memory_, queue_, start_.owner.fd())
            : backend(lease, options);
    if (settings_.backend == Backend::kCuda) sensors_ = open_nvml(lease, die->info(lease).bus_id);
    if (!settings_.simulated) return die;
    if (auto heating = simulate_heat(settings_.faults, queue_.steps)) sensors_ = std::move(heating);
    return simulate(std::move(die), {start_.die, settings_.memory_bytes, settings_.faults,
                                     &bulletin_.dies[start_.die].swaps});
  }

  protocol::WorkerStart start_;
  const Settings& settings_;
  Mapping bulletin_mapping_{start_.bulletin.get(), Mapping::Access::kRead};
  const protocol::Bulletin& bulletin_ = bulletin_mapping_.as<const protocol::Bulletin>();
  Mapping region_{start_.region.get(), Mapping::Access::kWrite};
  CallQueue& queue_ = queue_in(region_.bytes(), start_.member);
  std::span<std::byte> memory_ = die_memory_in(region_.bytes(), start_.member_count);
  std::unique_ptr<Sensors> sensors_;
  Executor executor_{queue_, memory_, start_.replies,
                     [this](const Lease& held, const call::Open& how) { return open(held, how); }};
};

}  // namespace

int run(protocol::WorkerStart start, const Settings& settings) {
  Worker worker(std::move(start), settings);
  try {
    worker.run();
  } catch (const std::exception& error) {
    // Unwinding would close the channel first, and the owner might kill the worker unheard.
    fmt::print(stderr, "diemux: {}\n", error.what());
    _exit(1);
  }
}

}  // namespace diemux::worker
