#pragma once

// A template comes with a model file, so it is not trusted to end or to stay small.

#include <cstddef>
#include <optional>
#include <stdexcept>

namespace diemux::jinja {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
inline constexpr std::size_t kMaxTextBytes = std::size_t{32} << 20;
inline constexpr std::size_t kMaxValueBytes = std::size_t{128} << 20;
inline constexpr std::size_t kMaxValueDepth = 128;
inline constexpr std::size_t kMaxSyntaxDepth = 200;
inline constexpr std::size_t kMaxEvaluationDepth = 1000;
inline constexpr std::size_t kMaxArguments = 64;
inline constexpr std::size_t kMaxSteps = 20'000'000;
inline constexpr double kMaxCpuSeconds = 20;

// What one rendering may spend. Reading or making kBytesPerStep bytes counts as a step. Steps bound
// the memory too, but some are far slower than others, so the thread's CPU time is also watched.
class Budget {
 public:
  static constexpr std::size_t kBytesPerStep = 32;

  Budget() = default;
  Budget(std::size_t steps, double cpu_seconds) : max_steps_(steps), max_seconds_(cpu_seconds) {}

  void spend_steps(std::size_t steps) {
    spent_ += steps;
    if (spent_ > max_steps_ || ++charges_ % kChargesPerCheck == 0) check();
  }
  void spend_bytes(std::size_t bytes) { spend_steps(bytes / kBytesPerStep); }

 private:
  static constexpr std::size_t kChargesPerCheck = 512;

  void check();

  std::size_t max_steps_ = kMaxSteps;
  double max_seconds_ = kMaxCpuSeconds;
  std::size_t spent_ = 0;
  std::size_t charges_ = 0;
  std::optional<double> started_;  // At the first check.
};

[[noreturn]] void refuse_nesting(std::size_t limit);
[[noreturn]] void refuse_large_value();

// Counts one level of recursion for as long as it lives.
class Nesting {
 public:
  Nesting(std::size_t& depth, std::size_t limit) : depth_(depth) {
    if (depth_ >= limit) refuse_nesting(limit);
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  std::size_t& depth_;
};

}  // namespace diemux::jinja
