#include "model/jinja/limits.h"

#include <fmt/core.h>

#include <ctime>

#include "model/work/budget.h"

namespace diemux::jinja {

void Budget::check() {
  work::check_now();
  if (spent_ > max_steps_) {
    throw Error(fmt::format("the template takes more than {} steps", max_steps_));
  }
  std::timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  const double now = static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
  if (!started_) started_ = now;
  if (now - *started_ > max_seconds_) {
    throw Error(fmt::format("the template takes more than {} s of CPU time", max_seconds_));
  }
}

void refuse_nesting(std::size_t limit) {
  throw Error(fmt::format("the template or a value nests too deeply: over {} levels", limit));
}

void refuse_large_value() {
  throw Error(fmt::format("a value grows beyond {} MiB", kMaxValueBytes >> 20));
}

}  // namespace diemux::jinja
