#pragma once

// Where everything lies in a die's one allocation.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/ops/program.h"

namespace diemux::kernels::cpu {

// One operation's KV pages or recurrent states.
struct Pool {
  std::uint64_t offset = 0;
  std::uint64_t page_bytes = 0;
  std::uint64_t state_bytes = 0;
};

// Byte offsets.
struct Layout {
  std::vector<std::uint64_t> tensors;
  std::vector<std::uint64_t> buffers;
  std::vector<Pool> pools;    // For each operation, and then for each of the drafter's.
  std::uint64_t control = 0;  // The die's own copy of the control block.
  std::uint64_t predictions = 0;
  std::uint64_t scratch = 0;  // Of the operation that is running.
  std::uint64_t thread_scratch = 0;
  std::uint64_t thread_scratch_bytes = 0;  // For each of kMaxThreads.
  Footprint footprint;
};

Layout lay_out(const Program& program);
// The same memory, as drafter_of(program) sees it.
Layout drafters_view(const Program& program, Layout layout);

// Zeroed pages that take RAM once they are touched.
class Mapping {
 public:
  explicit Mapping(std::uint64_t bytes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  template <typename T = std::byte>
  T* at(std::uint64_t offset) const {
    return reinterpret_cast<T*>(data_ + offset);
  }
  std::uint64_t size() const { return size_; }

 private:
  std::byte* data_;
  std::uint64_t size_;
};

}  // namespace diemux::kernels::cpu
