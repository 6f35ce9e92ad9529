#include <array>

#include "kernels/cpu/operations.h"

namespace diemux::kernels::cpu {
namespace {

constexpr std::size_t kRemembered = kConvTaps - 1;

// q heads, then k heads, then v heads.
std::size_t all_heads(const DeltaNet& op) {
  return 2 * op.key_heads + op.value_heads;
}

std::size_t channels(const DeltaNet& op) {
  return all_heads(op) * op.head_size;
}

// A state is the last raw inputs, [channel][kRemembered], then S, [value head][key][value].
std::size_t state_values(const DeltaNet& op) {
  return channels(op) * kRemembered + std::size_t{op.value_heads} * op.head_size * op.head_size;
}

// A span's rows, after those that it replays. Positions count through both.
class Rows {
 public:
  Rows(const DeltaNet& op, const StepContext& step, std::size_t span_index)
      : op_(op), step_(step), span_(step.spans()[span_index]) {
    for (const Span& earlier : step.spans().first(span_index)) {
      first_place_ += earlier.replayed + earlier.row_count;
    }
  }

  std::size_t first() const { return span_.position - span_.replayed; }
  std::size_t end() const { return span_.position + span_.row_count; }
  // The stored state is to have seen the positions before this.
  std::size_t settled() const { return end() - span_.unsettled; }
  bool is_replayed(std::size_t position) const { return position < span_.position; }
  std::size_t row(std::size_t position) const {
    return span_.first_row + position - span_.position;
  }
  // Among all positions of the step.
  std::size_t place(std::size_t position) const { return first_place_ + position - first(); }

  float* state() const { return entry(span_.state); }
  const float* qkv(std::size_t position) const { return input(op_.qkv, 0, position); }
  const float* alpha(std::size_t position) const {
    return input(op_.alpha, channels(op_), position);
  }
  const float* beta(std::size_t position) const {
    return input(op_.beta, channels(op_) + op_.value_heads, position);
  }

  void write_journal() const {
    for (std::size_t at = std::max<std::size_t>(settled(), span_.position); at < end(); ++at) {
      float* next = std::copy_n(qkv(at), channels(op_), journal(at));
      std::copy_n(beta(at), op_.value_heads, std::copy_n(alpha(at), op_.value_heads, next));
    }
  }

 private:
  float* entry(std::size_t id) const {
    return reinterpret_cast<float*>(step_.pool) + id * state_values(op_);
  }
  float* journal(std::size_t position) const {
    return entry(span_.journal) + position % step_.program.capacity.journal_rows *
                                      (channels(op_) + std::size_t{2} * op_.value_heads);
  }
  const float* input(BufferId buffer, std::size_t in_journal, std::size_t position) const {
    return is_replayed(position) ? journal(position) + in_journal
                                 : step_.buffer(buffer, row(position));
  }

  const DeltaNet& op_;
  const StepContext& step_;
  const Span& span_;
  std::size_t first_place_ = 0;
};

// Gives values on which to compute a position: the stored ones until they have settled, and from
// then on a copy.
float* unless_settled(std::size_t position, const Rows& rows, float* values, std::size_t count,
                      float* copy) {
  if (position != rows.settled()) return values;
  std::copy_n(values, count, copy);
  return copy;
}

float softplus(float x) {
  // In double, since the last bit of log1pf depends on the C library's version.
  return x > 20 ? x : static_cast<float>(std::log1p(static_cast<double>(std::exp(x))));
}

// One head of c, for every position.
void convolve(const DeltaNet& op, const StepContext& step, const Rows& rows, std::size_t head,
              float* convolved, float* spare) {
  const std::size_t size = op.head_size;
  const float* taps = step.vector(op.convolution) + head * size * kConvTaps;
  float* past = rows.state() + head * size * kRemembered;
  if (rows.first() == 0) std::fill_n(past, size * kRemembered, 0.0F);

  for (std::size_t position = rows.first(); position < rows.end(); ++position) {
    past = unless_settled(position, rows, past, size * kRemembered, spare);
    const float* in = rows.qkv(position) + head * size;
    float* out = convolved + rows.place(position) * channels(op) + head * size;
    for (std::size_t i = 0; i < size; ++i) {
      float* remembered = past + i * kRemembered;
      const std::array<float, kConvTaps> window{remembered[0], remembered[1], remembered[2], in[i]};
      float sum = 0;
      for (std::size_t tap = 0; tap < kConvTaps; ++tap) {
        sum += taps[i * kConvTaps + tap] * window[tap];
      }
      out[i] = silu(sum);
      std::copy(window.begin() + 1, window.end(), remembered);
    }
    if (head < 2 * op.key_heads) {
      const float scale = 1 / std::sqrt(sum_of_squares(out, size) + op.epsilon);
      for (std::size_t i = 0; i < size; ++i) out[i] *= scale;
    }
  }
}

// One token's delta rule on one head's S. Gives S'q.
void advance(float* __restrict state, const float* q, const float* k, const float* v, float decay,
             float beta, std::size_t size, float* __restrict out) {
  std::array<float, kMaxHeadSize> delta{};
  for (std::size_t i = 0; i < size; ++i) {
    for (std::size_t j = 0; j < size; ++j) {
      state[i * size + j] *= decay;
      delta[j] += state[i * size + j] * k[i];
    }
  }
  for (std::size_t j = 0; j < size; ++j) delta[j] = beta * (v[j] - delta[j]);

  std::fill_n(out, size, 0.0F);
  for (std::size_t i = 0; i < size; ++i) {
    for (std::size_t j = 0; j < size; ++j) {
      state[i * size + j] += k[i] * delta[j];
      out[j] += state[i * size + j] * q[i];
    }
  }
}

// One value head of the output, for every row of the span.
void recur(const DeltaNet& op, const StepContext& step, const Rows& rows, std::size_t head,
           const float* convolved, float* spare) {
  const std::size_t size = op.head_size;
  const std::size_t key_head = op.key_head_of(head);
  const std::size_t place = op.output_order().place_of(head);
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  float* state = rows.state() + channels(op) * kRemembered + head * size * size;
  if (rows.first() == 0) std::fill_n(state, size * size, 0.0F);

  for (std::size_t position = rows.first(); position < rows.end(); ++position) {
    state = unless_settled(position, rows, state, size * size, spare);
    const float* q = convolved + rows.place(position) * channels(op);
    const float* k = q + op.key_heads * size;
    const float* v = k + op.key_heads * size;
    const float rate = softplus(rows.alpha(position)[head] + step.vector(op.alpha_bias)[head]);
    std::array<float, kMaxHeadSize> raw;
    advance(state, q + key_head * size, k + key_head * size, v + head * size,
            std::exp(step.vector(op.decay)[head] * rate), sigmoid(rows.beta(position)[head]), size,
            raw.data());
    if (rows.is_replayed(position)) continue;

    float* out = step.buffer(op.output, rows.row(position)) + place * size;
    for (std::size_t i = 0; i < size; ++i) out[i] = raw[i] * scale;
    normalise(out, step.vector(op.norm), op.epsilon, size, out);
    const float* gate = step.buffer(op.gate, rows.row(position)) + head * size;
    for (std::size_t i = 0; i < size; ++i) out[i] *= silu(gate[i]);
  }
}

}  // namespace

Needs needs(const DeltaNet& op, const Program& program) {
  const Capacity& capacity = program.capacity;
  const std::uint64_t places = std::max(capacity.step_rows, kMaxSpans * capacity.journal_rows);
  return {.state_bytes = sizeof(float) * state_values(op),
          .scratch_bytes = sizeof(float) * places * channels(op),
          .thread_scratch_bytes = sizeof(float) * op.head_size * op.head_size};
}

void run(const DeltaNet& op, const StepContext& step) {
  auto* convolved = step.memory.at<float>(step.layout.scratch);
  const auto spare = [&](std::uint32_t thread) {
    return reinterpret_cast<float*>(step.thread_scratch(thread));
  };
  const std::size_t spans = step.spans().size();
  step.threads.run(spans * all_heads(op), [&](std::size_t task, std::uint32_t thread) {
    convolve(op, step, Rows(op, step, task / all_heads(op)), task % all_heads(op), convolved,
             spare(thread));
  });
  step.threads.run(spans * op.value_heads, [&](std::size_t task, std::uint32_t thread) {
    recur(op, step, Rows(op, step, task / op.value_heads), task % op.value_heads, convolved,
          spare(thread));
  });
  for (std::size_t span = 0; span < spans; ++span) Rows(op, step, span).write_journal();
}

}  // namespace diemux::kernels::cpu
