#pragma once

#include <cstddef>
#include <functional>
#include <stop_token>

#include "daemon/api/work_pool.h"

namespace diemux::api {

// The threads that turn requests into jobs. Each request first gets a short try. One that needs
// more starts again among its own kind, at a low priority, so no plain request waits for it.
class Preparers {
 public:
  struct Try {
    double cpu_seconds;
    bool is_last;
    std::stop_token stop;
  };
  // Returns false if it has run out of time, and wants the last try.
  using Task = std::function<bool(const Try&)>;

  Preparers();
  ~Preparers() { stop(); }

  void add(std::size_t body_bytes, Task task);
  // Asks all tasks to end, now and later.
  void stop() { stopping_.request_stop(); }

 private:
  void add_slow(Task task);

  std::stop_source stopping_;
  WorkPool slow_;
  WorkPool quick_;  // It adds to the other, so it ends first.
};

}  // namespace diemux::api
