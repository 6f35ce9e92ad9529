#pragma once

// The operations of program.h. Each says what memory it needs, and runs over all rows of a step.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/multiply.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/die/host_exchange.h"
#include "kernels/ops/program.h"
#include "kernels/ops/step.h"

namespace diemux::kernels::cpu {

// An operation has pages or states, never both.
struct Needs {
  std::uint64_t page_bytes = 0;
  std::uint64_t state_bytes = 0;
  std::uint64_t scratch_bytes = 0;
  // Every thread has at least enough to multiply by any of the program's matrices.
  std::uint64_t thread_scratch_bytes = 0;
};

// Hands out consecutive arrays. Without a base it only counts, so the code that divides scratch
// memory also measures it.
class Scratch {
 public:
  explicit Scratch(std::byte* base = nullptr) : base_(base) {}

  static std::uint64_t padded(std::uint64_t bytes) { return (bytes + 63) / 64 * 64; }

  template <typename T = float>
  T* take(std::uint64_t count, std::uint64_t each = 1) {
    std::byte* start = base_ == nullptr ? nullptr : base_ + used_;
    used_ += padded(count * each * sizeof(T));
    return reinterpret_cast<T*>(start);
  }
  std::uint64_t used() const { return used_; }

 private:
  std::byte* base_;
  std::uint64_t used_ = 0;
};

// One step on one die.
struct StepContext {
  const Program& program;
  const Layout& layout;
  const Mapping& memory;
  ThreadPool& threads;
  Multiplier multiplier;
  const StepControl& control;
  std::byte* mailbox;
  const RingLayout& ring;
  HostExchange& exchange;
  std::byte* pool = nullptr;  // The running operation's pages or states.

  std::size_t rows() const { return control.row_count; }
  std::span<const Span> spans() const { return {control.spans, control.span_count}; }
  const Span& span_of(std::size_t row) const {
    const Span* span = control.spans;
    while (row >= span->first_row + span->row_count) ++span;
    return *span;
  }
  std::uint32_t position_of(std::size_t row) const {
    const Span& span = span_of(row);
    return span.position + (row - span.first_row);
  }
  const std::uint32_t* tokens() const {
    return reinterpret_cast<const std::uint32_t*>(&control + 1);
  }
  const std::uint16_t* pages(const Span& span) const {
    return reinterpret_cast<const std::uint16_t*>(tokens() + control.token_count) + span.first_page;
  }

  std::size_t width(BufferId id) const { return program.buffer_widths[id]; }
  float* buffer(BufferId id, std::size_t row = 0) const {
    return memory.at<float>(layout.buffers[id]) + row * width(id);
  }
  // Null for kNone.
  const float* vector(TensorId id) const {
    return id == kNone ? nullptr : memory.at<float>(layout.tensors[id]);
  }
  Matrix matrix(TensorId id, std::size_t expert = 0) const {
    const Tensor& tensor = program.tensors[id];
    const Matrix stack{tensor.type, memory.at(layout.tensors[id]), tensor.columns};
    return stack.slice(expert * tensor.rows, tensor.rows);
  }
  Prediction* predictions() const { return memory.at<Prediction>(layout.predictions); }
  Scratch scratch() const { return Scratch(memory.at(layout.scratch)); }
  std::byte* thread_scratch(std::uint32_t thread) const {
    return memory.at(layout.thread_scratch + thread * layout.thread_scratch_bytes);
  }

  // Shares the products' rows among the threads.
  void multiply(std::span<const Product> products) const;
};

Needs needs(const Embed& op, const Program& program);
Needs needs(const Project& op, const Program& program);
Needs needs(const Attention& op, const Program& program);
Needs needs(const DeltaNet& op, const Program& program);
Needs needs(const Experts& op, const Program& program);
Needs needs(const Predict& op, const Program& program);
Needs needs(const Join& op, const Program& program);
Needs needs(const Exchange& op, const Program& program);
Needs needs(const Route& op, const Program& program);
Needs needs(const ProjectHeads& op, const Program& program);
Needs needs(const Rescale& op, const Program& program);
Needs needs(const Activate& op, const Program& program);
Needs needs(const AddPlace& op, const Program& program);

void run(const Embed& op, const StepContext& step);
void run(const Project& op, const StepContext& step);
void run(const Attention& op, const StepContext& step);
void run(const DeltaNet& op, const StepContext& step);
void run(const Experts& op, const StepContext& step);
void run(const Predict& op, const StepContext& step);
void run(const Join& op, const StepContext& step);
void run(const Exchange& op, const StepContext& step);
void run(const Route& op, const StepContext& step);
void run(const ProjectHeads& op, const StepContext& step);
void run(const Rescale& op, const StepContext& step);
void run(const Activate& op, const StepContext& step);
void run(const AddPlace& op, const StepContext& step);

float activate(Activation activation, float gate, float up);

inline float sigmoid(float x) {
  return 1 / (1 + std::exp(-x));
}

inline float silu(float x) {
  return x * sigmoid(x);
}

inline float sum_of_squares(const float* values, std::size_t count) {
  double sum = 0;
  for (std::size_t i = 0; i < count; ++i) sum += values[i] * values[i];
  return static_cast<float>(sum);
}

inline float inverse_rms(const float* values, std::size_t count, float epsilon) {
  return 1 / std::sqrt(sum_of_squares(values, count) / count + epsilon);
}

// N(in, weights), or a copy if `weights` is null. `out` may be `in` if there are weights.
inline void normalise(const float* in, const float* weights, float epsilon, std::size_t count,
                      float* out) {
  if (weights == nullptr) {
    std::copy_n(in, count, out);
    return;
  }
  const float scale = inverse_rms(in, count, epsilon);
  for (std::size_t i = 0; i < count; ++i) out[i] = in[i] * scale * weights[i];
}

}  // namespace diemux::kernels::cpu
