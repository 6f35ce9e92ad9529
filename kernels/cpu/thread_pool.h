#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace diemux::kernels::cpu {

inline constexpr std::uint32_t kMaxThreads = 16;

// Threads that sleep between jobs. The caller works too, and waits only for tasks that another
// thread has begun, so a busy machine costs little.
class ThreadPool {
 public:
  // `threads` counts the caller; 0 is one for each core.
  explicit ThreadPool(std::uint32_t threads);
  ~ThreadPool();

  std::uint32_t size() const { return helpers_.size() + 1; }

  // Calls task(index, thread) for each index below `count`. Allocates nothing. A task must not
  // throw. `thread` is below kMaxThreads, and no two running tasks have the same.
  template <typename Task>
  void run(std::size_t count, const Task& task) {
    run_erased(count, &task, [](const void* erased, std::size_t index, std::uint32_t thread) {
      (*static_cast<const Task*>(erased))(index, thread);
    });
  }

 private:
  using Call = void (*)(const void* task, std::size_t index, std::uint32_t thread);

  void run_erased(std::size_t count, const void* task, Call call);
  void take_tasks(std::unique_lock<std::mutex>& lock, std::uint32_t thread);
  void help(std::uint32_t thread, const std::vector<int>& cores);
  void stop();

  std::mutex mutex_;  // Guards all below but helpers_.
  std::condition_variable work_waits_;
  std::condition_variable work_done_;
  const void* task_ = nullptr;
  Call call_ = nullptr;
  std::size_t count_ = 0;
  std::size_t begun_ = 0;
  std::size_t finished_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace diemux::kernels::cpu
