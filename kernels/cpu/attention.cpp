#include <array>
#include <limits>

#include "kernels/cpu/operations.h"
#include "kernels/quant/rows.h"

namespace diemux::kernels::cpu {
namespace {

QuantType stored_type(KvType type) {
  if (type == KvType::kF16) return QuantType::kF16;
  return type == KvType::kF32 ? QuantType::kF32 : QuantType::kQ8_0;
}

// A page is [KV head][keys, values][token][key_size]. Latent attention has only the keys.
class Pages {
 public:
  enum Part { kKeys, kValues };

  Pages(const Attention& op, const Program& program, std::byte* pool)
      : pool_(pool),
        type_(stored_type(program.capacity.kv_type)),
        size_(op.key_size()),
        parts_(op.is_latent() ? 1 : 2),
        row_bytes_(row_bytes(type_, size_)),
        page_bytes_(row_bytes_ * kPageTokens * parts_ * op.kv_heads),
        ring_pages_(op.window > 0 ? window_pages(op, program.capacity) : 0) {}

  std::size_t page_bytes() const { return page_bytes_; }
  std::size_t ring_pages() const { return ring_pages_; }

  std::size_t page_of(const StepContext& step, const Span& span, std::size_t position) const {
    if (ring_pages_ == 0) return step.pages(span)[position / kPageTokens];
    return span.state * ring_pages_ + position / kPageTokens % ring_pages_;
  }
  void store(std::size_t page, std::size_t head, Part part, std::size_t position,
             const float* values) const {
    quantize_row(type_, {values, size_}, {start(page, head, part, position), row_bytes_});
  }
  Matrix tokens(std::size_t page, std::size_t head, Part part, std::size_t position,
                std::size_t count) const {
    return {type_, start(page, head, part, position), size_, count};
  }

 private:
  std::byte* start(std::size_t page, std::size_t head, Part part, std::size_t position) const {
    const std::size_t plane = head * parts_ + part % parts_;
    return pool_ + page * page_bytes_ + (plane * kPageTokens + position % kPageTokens) * row_bytes_;
  }

  std::byte* pool_;
  QuantType type_;
  std::size_t size_;
  std::size_t parts_;
  std::size_t row_bytes_;
  std::size_t page_bytes_;
  std::size_t ring_pages_;
};

// The rotation for one position.
class Rope {
 public:
  Rope(const Attention& op, const float* frequencies, std::uint32_t position)
      : pairs_(op.rotary_size / 2), adjacent_(op.pairs == RopePairs::kAdjacent) {
    for (std::size_t i = 0; i < pairs_; ++i) {
      const float angle = static_cast<float>(position) * frequencies[i];
      cosines_[i] = std::cos(angle);
      sines_[i] = std::sin(angle);
    }
  }

  void turn(float* head) const {
    for (std::size_t i = 0; i < pairs_; ++i) {
      float& x = head[adjacent_ ? 2 * i : i];
      float& y = head[adjacent_ ? 2 * i + 1 : i + pairs_];
      const float turned_x = x * cosines_[i] - y * sines_[i];
      y = x * sines_[i] + y * cosines_[i];
      x = turned_x;
    }
  }

 private:
  std::size_t pairs_;
  bool adjacent_;
  std::array<float, kMaxHeadSize / 2> cosines_;
  std::array<float, kMaxHeadSize / 2> sines_;
};

// For the query heads that share one KV head.
struct HeadGroup {
  HeadGroup(const Attention& op, Scratch& scratch)
      : heads(op.heads / op.kv_heads),
        queries(scratch.take(heads, op.key_size())),
        scores(scratch.take(heads, kPageTokens)),
        sums(scratch.take(heads, op.key_size())),
        highest(scratch.take(heads)),
        mass(scratch.take(heads)),
        decoded(scratch.take(kRowsAtOnce, op.key_size())) {}

  std::size_t heads;
  float* queries;
  float* scores;
  float* sums;  // Of exp(score - highest) * value.
  float* highest;
  float* mass;  // The sum of exp(score - highest).
  float* decoded;
};

// Makes a query or a key of the row's head: with its norm and its tail, and turned.
void prepare(const Attention& op, const StepContext& step, const Rope& rope, const float* raw,
             TensorId norm, const float* tail, float* out) {
  normalise(raw, step.vector(norm), op.epsilon, op.head_size, out);
  if (tail != nullptr) std::copy_n(tail, op.rotary_size, out + op.head_size);
  rope.turn(tail != nullptr ? out + op.head_size : out);
}

const float* tail_of(const Attention& op, const StepContext& step, BufferId tails, std::size_t row,
                     std::size_t head) {
  return op.is_latent() ? step.buffer(tails, row) + head * op.rotary_size : nullptr;
}

void store_row(const Attention& op, const StepContext& step, const Pages& pages, std::size_t row) {
  const std::uint32_t position = step.position_of(row);
  const std::size_t page = pages.page_of(step, step.span_of(row), position);
  const Rope rope(op, step.vector(op.frequencies), position);
  for (std::size_t head = 0; head < op.kv_heads; ++head) {
    std::array<float, kMaxHeadSize + kMaxHeadTail> values;
    prepare(op, step, rope, step.buffer(op.key, row) + head * op.head_size, op.key_norm,
            tail_of(op, step, op.key_tail, row, head), values.data());
    pages.store(page, head, Pages::kKeys, position, values.data());
    if (op.is_latent()) continue;
    const float* value = step.buffer(op.value, row) + head * op.head_size;
    const float scale =
        op.normalises_values != 0 ? inverse_rms(value, op.head_size, op.epsilon) : 1;
    for (std::size_t i = 0; i < op.head_size; ++i) values[i] = value[i] * scale;
    pages.store(page, head, Pages::kValues, position, values.data());
  }
}

// Turns one head's products for a page into exp(score - highest), and rescales what the earlier
// pages gave to the new highest score.
void exponentiate(const HeadGroup& group, std::size_t head, std::size_t tokens,
                  const Attention& op) {
  float* scores = group.scores + head * kPageTokens;
  const std::size_t head_size = op.key_size();
  const float scale = op.score_scale();
  float highest = group.highest[head];
  for (std::size_t i = 0; i < tokens; ++i) highest = std::max(highest, scores[i] *= scale);
  float mass = 0;
  for (std::size_t i = 0; i < tokens; ++i) mass += scores[i] = std::exp(scores[i] - highest);

  const float shrink = std::exp(group.highest[head] - highest);
  for (std::size_t i = 0; i < head_size; ++i) group.sums[head * head_size + i] *= shrink;
  group.mass[head] = group.mass[head] * shrink + mass;
  group.highest[head] = highest;
}

void begin_group(const Attention& op, const StepContext& step, std::size_t row,
                 std::size_t first_head, const HeadGroup& group) {
  const std::uint32_t position = step.position_of(row);
  const Rope rope(op, step.vector(op.frequencies), position);
  const std::uint32_t periods = position / op.temperature_period;
  const float factor = 1 + op.temperature * std::log1p(static_cast<float>(periods));
  for (std::size_t member = 0; member < group.heads; ++member) {
    const std::size_t head = first_head + member;
    const std::span query(group.queries + member * op.key_size(), op.key_size());
    prepare(op, step, rope, step.buffer(op.query, row) + head * op.head_size * (1 + op.gated),
            op.query_norm, tail_of(op, step, op.query_tail, row, head), query.data());
    for (float& value : query) value *= factor;
    const bool has_sink = op.sinks != kNone;
    group.highest[member] =
        has_sink ? step.vector(op.sinks)[head] : -std::numeric_limits<float>::infinity();
    group.mass[member] = has_sink ? 1 : 0;
  }
  std::fill_n(group.sums, group.heads * op.key_size(), 0.0F);
}

void attend(const Attention& op, const StepContext& step, const Pages& pages, std::size_t row,
            std::size_t kv_head, const HeadGroup& group) {
  begin_group(op, step, row, kv_head * group.heads, group);
  const Span& span = step.span_of(row);
  const std::size_t end =
      op.sees_whole_span != 0 ? span.position + span.row_count : step.position_of(row) + 1;
  for (std::size_t first = op.window > 0 && end > op.window ? end - op.window : 0; first < end;) {
    const std::size_t page = pages.page_of(step, span, first);
    const std::size_t tokens = std::min(kPageTokens - first % kPageTokens, end - first);
    step.multiplier.multiply({pages.tokens(page, kv_head, Pages::kKeys, first, tokens),
                              group.queries, group.heads, group.scores, kPageTokens},
                             group.decoded);
    for (std::size_t head = 0; head < group.heads; ++head) exponentiate(group, head, tokens, op);
    step.multiplier.add_rows(pages.tokens(page, kv_head, Pages::kValues, first, tokens),
                             group.scores, kPageTokens, group.heads, group.sums, group.decoded);
    first += tokens;
  }

  const std::size_t size = op.head_size;
  const std::size_t query_stride = size * (1 + op.gated);
  const float* queries = step.buffer(op.query, row) + kv_head * group.heads * query_stride;
  float* out = step.buffer(op.output, row) + kv_head * group.heads * size;
  for (std::size_t head = 0; head < group.heads; ++head) {
    for (std::size_t i = 0; i < size; ++i) {
      const float gate = op.gated != 0 ? sigmoid(queries[head * query_stride + size + i]) : 1;
      out[head * size + i] = group.sums[head * op.key_size() + i] / group.mass[head] * gate;
    }
  }
}

}  // namespace

Needs needs(const Attention& op, const Program& program) {
  Scratch scratch;
  HeadGroup(op, scratch);
  const Pages pages(op, program, nullptr);
  const std::uint64_t page_bytes = op.stores() ? pages.page_bytes() : 0;
  return {.page_bytes = op.window > 0 ? 0 : page_bytes,
          .state_bytes = pages.ring_pages() * page_bytes,
          .thread_scratch_bytes = scratch.used()};
}

void run(const Attention& op, const StepContext& step) {
  const Pages pages(op, step.program, step.pool);
  if (op.stores()) {
    step.threads.run(step.rows(),
                     [&](std::size_t row, std::uint32_t) { store_row(op, step, pages, row); });
  }
  step.threads.run(step.rows() * op.kv_heads, [&](std::size_t task, std::uint32_t thread) {
    Scratch scratch(step.thread_scratch(thread));
    attend(op, step, pages, task % step.rows(), task / step.rows(), HeadGroup(op, scratch));
  });
}

}  // namespace diemux::kernels::cpu
