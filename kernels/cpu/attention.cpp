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

// A page is [KV head][keys, values][token][head_size].
class Pages {
 public:
  enum Part { kKeys, kValues };

  Pages(const Attention& op, const Program& program, std::byte* pool)
      : pool_(pool),
        type_(stored_type(program.capacity.kv_type)),
        head_size_(op.head_size),
        row_bytes_(row_bytes(type_, op.head_size)),
        page_bytes_(row_bytes_ * kPageTokens * 2 * op.kv_heads) {}

  std::size_t page_bytes() const { return page_bytes_; }

  void store(std::size_t page, std::size_t head, Part part, std::size_t token,
             const float* values) const {
    quantize_row(type_, {values, head_size_},
                 {start(page, head, part) + token * row_bytes_, row_bytes_});
  }
  Matrix first_tokens(std::size_t page, std::size_t head, Part part, std::size_t count) const {
    return {type_, start(page, head, part), head_size_, count};
  }

 private:
  std::byte* start(std::size_t page, std::size_t head, Part part) const {
    return pool_ + page * page_bytes_ + (head * 2 + part) * kPageTokens * row_bytes_;
  }

  std::byte* pool_;
  QuantType type_;
  std::size_t head_size_;
  std::size_t row_bytes_;
  std::size_t page_bytes_;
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
        queries(scratch.take(heads, op.head_size)),
        scores(scratch.take(heads, kPageTokens)),
        sums(scratch.take(heads, op.head_size)),
        highest(scratch.take(heads)),
        mass(scratch.take(heads)),
        decoded(scratch.take(kRowsAtOnce, op.head_size)) {}

  std::size_t heads;
  float* queries;
  float* scores;
  float* sums;  // Of exp(score - highest) * value.
  float* highest;
  float* mass;  // The sum of exp(score - highest).
  float* decoded;
};

std::uint32_t position_of(std::size_t row, const Span& span) {
  return span.position + (row - span.first_row);
}

void store_row(const Attention& op, const StepContext& step, const Pages& pages, std::size_t row) {
  const Span& span = step.span_of(row);
  const std::uint32_t position = position_of(row, span);
  const std::size_t page = step.pages(span)[position / kPageTokens];
  const Rope rope(op, step.vector(op.frequencies), position);
  for (std::size_t head = 0; head < op.kv_heads; ++head) {
    std::array<float, kMaxHeadSize> key;
    normalise(step.buffer(op.key, row) + head * op.head_size, step.vector(op.key_norm), op.epsilon,
              op.head_size, key.data());
    rope.turn(key.data());
    pages.store(page, head, Pages::kKeys, position % kPageTokens, key.data());
    pages.store(page, head, Pages::kValues, position % kPageTokens,
                step.buffer(op.value, row) + head * op.head_size);
  }
}

// Turns one head's products for a page into exp(score - highest), and rescales what the earlier
// pages gave to the new highest score.
void exponentiate(const HeadGroup& group, std::size_t head, std::size_t tokens,
                  const Attention& op) {
  float* scores = group.scores + head * kPageTokens;
  const std::size_t head_size = op.head_size;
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

void attend(const Attention& op, const StepContext& step, const Pages& pages, std::size_t row,
            std::size_t kv_head, const HeadGroup& group) {
  const std::size_t size = op.head_size;
  const std::size_t query_stride = size * (1 + op.gated);
  const float* queries = step.buffer(op.query, row) + kv_head * group.heads * query_stride;
  const Span& span = step.span_of(row);
  const std::uint32_t position = position_of(row, span);

  const Rope rope(op, step.vector(op.frequencies), position);
  for (std::size_t head = 0; head < group.heads; ++head) {
    float* query = group.queries + head * size;
    normalise(queries + head * query_stride, step.vector(op.query_norm), op.epsilon, size, query);
    rope.turn(query);
  }
  std::fill_n(group.sums, group.heads * size, 0.0F);
  std::fill_n(group.highest, group.heads, -std::numeric_limits<float>::infinity());
  std::fill_n(group.mass, group.heads, 0.0F);

  for (std::size_t first = 0; first <= position; first += kPageTokens) {
    const std::size_t page = step.pages(span)[first / kPageTokens];
    const std::size_t tokens = std::min<std::size_t>(kPageTokens, position + 1 - first);
    step.multiplier.multiply({pages.first_tokens(page, kv_head, Pages::kKeys, tokens),
                              group.queries, group.heads, group.scores, kPageTokens},
                             group.decoded);
    for (std::size_t head = 0; head < group.heads; ++head) exponentiate(group, head, tokens, op);
    step.multiplier.add_rows(pages.first_tokens(page, kv_head, Pages::kValues, tokens),
                             group.scores, kPageTokens, group.heads, group.sums, group.decoded);
  }

  float* out = step.buffer(op.output, row) + kv_head * group.heads * size;
  for (std::size_t head = 0; head < group.heads; ++head) {
    for (std::size_t i = 0; i < size; ++i) {
      const float gate = op.gated != 0 ? sigmoid(queries[head * query_stride + size + i]) : 1;
      out[head * size + i] = group.sums[head * size + i] / group.mass[head] * gate;
    }
  }
}

}  // namespace

Needs needs(const Attention& op, const Program& program) {
  Scratch scratch;
  HeadGroup(op, scratch);
  return {.page_bytes = Pages(op, program, nullptr).page_bytes(),
          .thread_scratch_bytes = scratch.used()};
}

void run(const Attention& op, const StepContext& step) {
  const Pages pages(op, step.program, step.pool);
  step.threads.run(step.rows(),
                   [&](std::size_t row, std::uint32_t) { store_row(op, step, pages, row); });
  step.threads.run(step.rows() * op.kv_heads, [&](std::size_t task, std::uint32_t thread) {
    Scratch scratch(step.thread_scratch(thread));
    attend(op, step, pages, task % step.rows(), task / step.rows(), HeadGroup(op, scratch));
  });
}

}  // namespace diemux::kernels::cpu
