#pragma once

// Work on a client's behalf has an end. Whoever starts it sets a Budget, and its loops check().

#include <exception>
#include <stop_token>

namespace diemux::work {

// Neither is a std::runtime_error, so they pass the handlers that deal with bad input.
struct Cancelled : std::exception {
  const char* what() const noexcept override { return "the work was cancelled"; }
};
struct Overrun : std::exception {
  const char* what() const noexcept override { return "the work took too long"; }
};

// Binds the thread that makes it, for as long as it lives. An inner one replaces an outer one.
class Budget {
 public:
  explicit Budget(double cpu_seconds, std::stop_token stop = {});
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

 private:
  friend void check();
  friend void check_now();

  Budget* outer_;
  double deadline_s_;
  std::stop_token stop_;
  unsigned checks_ = 0;
};

// Throws Cancelled or Overrun. It takes nanoseconds, and does nothing without a Budget.
void check();
// For a caller that comes seldom. It always reads the clock.
void check_now();

bool has_budget();

}  // namespace diemux::work
