#include "daemon/api/client_work.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <new>

#include "model/work/budget.h"

namespace diemux::api {
namespace {

// Destroying a JSON tree allocates, up to 16 bytes for each of a request's values.
constexpr std::size_t kReserveBytes = 96 << 20;

std::atomic<void*> reserve = nullptr;  // Never touched, so it takes no memory.

void on_failed_allocation() {
  void* const held = reserve.exchange(nullptr);
  if (held != nullptr) munmap(held, kReserveBytes);
  if (held == nullptr || work::has_budget()) throw std::bad_alloc();
}

}  // namespace

void yield_to_shared_threads(Urgency urgency) {
  // On Linux each thread has its own, and the process's is that of its first.
  setpriority(PRIO_PROCESS, gettid(),
              getpriority(PRIO_PROCESS, getpid()) + static_cast<int>(urgency));
}

void keep_memory_in_reserve() {
  std::set_new_handler(on_failed_allocation);
  if (reserve.load() != nullptr) return;
  void* const fresh =
      mmap(nullptr, kReserveBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  void* none = nullptr;
  if (fresh != MAP_FAILED && !reserve.compare_exchange_strong(none, fresh)) {
    munmap(fresh, kReserveBytes);
  }
}

}  // namespace diemux::api
