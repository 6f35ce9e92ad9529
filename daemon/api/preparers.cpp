#include "daemon/api/preparers.h"

#include "daemon/api/client_work.h"

namespace diemux::api {
namespace {

// With two, one request alone keeps no other waiting. More would multiply the worst case's memory.
constexpr int kThreadsOfEachKind = 2;
constexpr std::size_t kMaxQuickBodyBytes = 1 << 20;
constexpr double kQuickCpuSeconds = 0.15;
constexpr double kSlowCpuSeconds = 30;

}  // namespace

Preparers::Preparers() : slow_(kThreadsOfEachKind), quick_(kThreadsOfEachKind) {
  keep_memory_in_reserve();
}

void Preparers::add(std::size_t body_bytes, Task task) {
  if (body_bytes > kMaxQuickBodyBytes) return add_slow(std::move(task));
  quick_.add([this, task = std::move(task)]() mutable {
    yield_to_shared_threads(Urgency::kSoon);
    if (!task({kQuickCpuSeconds, /*is_last=*/false, stopping_.get_token()}))
      add_slow(std::move(task));
    keep_memory_in_reserve();
  });
}

void Preparers::add_slow(Task task) {
  slow_.add([this, task = std::move(task)] {
    yield_to_shared_threads(Urgency::kWhenIdle);
    task({kSlowCpuSeconds, /*is_last=*/true, stopping_.get_token()});
    keep_memory_in_reserve();
  });
}

}  // namespace diemux::api
