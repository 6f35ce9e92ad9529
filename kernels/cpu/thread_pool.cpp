#include "kernels/cpu/thread_pool.h"

#include <sched.h>

#include <algorithm>

#include "kernels/cpu/host.h"

namespace diemux::kernels::cpu {

ThreadPool::ThreadPool(std::uint32_t threads) {
  const std::vector<int> allowed = allowed_cores();
  threads = std::clamp<std::size_t>(threads == 0 ? allowed.size() : threads, 1, kMaxThreads);
  const std::vector<int> cores = fastest_cores(allowed, threads);
  try {
    for (std::uint32_t thread = 1; thread < threads; ++thread) {
      helpers_.emplace_back([this, thread, cores] { help(thread, cores); });
    }
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() {
  stop();
}

void ThreadPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_waits_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run_erased(std::size_t count, const void* task, Call call) {
  std::unique_lock lock(mutex_);
  task_ = task;
  call_ = call;
  count_ = count;
  begun_ = finished_ = 0;
  if (count > 1) work_waits_.notify_all();
  take_tasks(lock, 0);
  work_done_.wait(lock, [this] { return finished_ == count_; });
}

void ThreadPool::take_tasks(std::unique_lock<std::mutex>& lock, std::uint32_t thread) {
  while (begun_ < count_) {
    const std::size_t index = begun_++;
    lock.unlock();
    call_(task_, index, thread);
    lock.lock();
    if (++finished_ == count_) work_done_.notify_one();
  }
}

void ThreadPool::help(std::uint32_t thread, const std::vector<int>& cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  sched_setaffinity(0, sizeof set, &set);  // Only a preference, so a failure does no harm.

  std::unique_lock lock(mutex_);
  while (true) {
    work_waits_.wait(lock, [this] { return stopping_ || begun_ < count_; });
    if (stopping_) return;
    take_tasks(lock, thread);
  }
}

}  // namespace diemux::kernels::cpu
