#pragma once

// A template comes with a model file, so it is not trusted to end or to stay small.

#include <cstddef>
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
inline constexpr std::size_t kMaxSteps = 20'000'000;

// What one rendering may spend. Reading or making kBytesPerStep bytes counts as a step.
class Budget {
 public:
  static constexpr std::size_t kBytesPerStep = 32;

  void spend_steps(std::size_t steps) {
    spent_ += steps;
    if (spent_ > kMaxSteps) throw Error("the template takes too many steps");
  }
  void spend_bytes(std::size_t bytes) { spend_steps(bytes / kBytesPerStep); }

 private:
  std::size_t spent_ = 0;
};

// Counts one level of recursion for as long as it lives.
class Nesting {
 public:
  Nesting(std::size_t& depth, std::size_t limit) : depth_(depth) {
    if (depth_ >= limit) throw Error("the template nests too deeply");
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  std::size_t& depth_;
};

}  // namespace diemux::jinja
