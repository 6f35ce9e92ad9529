#include "model/work/budget.h"

#include <ctime>
#include <utility>

namespace diemux::work {
namespace {

// Reading a thread's clock is a system call.
constexpr unsigned kChecksPerReading = 1024;

thread_local Budget* current = nullptr;

double thread_seconds() {
  std::timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

}  // namespace

Budget::Budget(double cpu_seconds, std::stop_token stop)
    : outer_(std::exchange(current, this)),
      deadline_s_(thread_seconds() + cpu_seconds),
      stop_(std::move(stop)) {}

Budget::~Budget() {
  current = outer_;
}

void check() {
  if (current != nullptr && ++current->checks_ % kChecksPerReading == 0) check_now();
}

void check_now() {
  if (current == nullptr) return;
  if (current->stop_.stop_requested()) throw Cancelled();
  if (thread_seconds() > current->deadline_s_) throw Overrun();
}

bool has_budget() {
  return current != nullptr;
}

}  // namespace diemux::work
