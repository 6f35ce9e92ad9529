#pragma once

#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "kernels/selftest/scripts.h"

namespace diemux::kernels::selftest {

inline constexpr std::uint32_t kVocabulary = 77;
inline constexpr float kEpsilon = 1e-5F;

struct AttentionShape {
  std::uint32_t heads, kv_heads, head_size, rotary_size, long_prompt;
  bool is_gated_and_normed;
};

struct DeltaNetShape {
  std::uint32_t head_size;
  std::uint32_t has_adjacent_values = 0;
  std::uint32_t bundled_keys = 0;
  std::uint32_t key_heads = 2;
  std::uint32_t value_heads = 6;
};

// Builds a stage whose results show in the logits.
class Builder {
 public:
  explicit Builder(std::uint32_t width) : width_(width) {
    stage_.program.buffer_widths = {width};
    stage_.program.capacity = {.kv_type = KvType::kF32,
                               .context = 3 * kPageTokens,
                               .step_rows = kStepRows,
                               .step_outputs = kStepRows};
  }

  Capacity& capacity() { return stage_.program.capacity; }

  BufferId buffer(std::uint32_t width) {
    stage_.program.buffer_widths.push_back(width);
    return static_cast<BufferId>(stage_.program.buffer_widths.size() - 1);
  }
  TensorId matrix(QuantType type, std::uint32_t columns, std::uint32_t rows,
                  std::uint32_t experts = 1) {
    return tensor({TensorUse::kMatrix, type, columns, rows, experts},
                  {0, 1 / std::sqrt(static_cast<float>(columns))});
  }
  TensorId vector(std::uint32_t length, Fill fill) {
    return tensor({TensorUse::kVector, QuantType::kF32, length}, std::move(fill));
  }
  TensorId norm(std::uint32_t length) { return vector(length, {1, 0.2F}); }
  void add(const Operation& operation) {
    Program& program = stage_.program;
    (program.drafter.residual == kNone ? program.operations : program.drafter.operations)
        .push_back(operation);
  }

  void embed(QuantType type = QuantType::kF32, std::uint32_t vocabulary = kVocabulary) {
    add(Embed{tensor({TensorUse::kMatrix, type, width_, vocabulary}, {})});
  }
  // From the residual into a new buffer.
  Projection into(std::uint32_t rows, QuantType type = QuantType::kF32) {
    return {matrix(type, width_, rows), buffer(rows)};
  }
  void project_normed(const std::vector<Projection>& projections) {
    Project project{kResidual, norm(width_), kEpsilon};
    for (const Projection& projection : projections) {
      project.projections.at(project.count++) = projection;
    }
    add(project);
  }
  void project(BufferId input, const Projection& projection) {
    add(Project{.input = input, .count = 1, .projections = {projection}});
  }
  // Replaces the residual, which would otherwise drown an error in the input.
  void expose(BufferId input) {
    project(input,
            {matrix(QuantType::kF32, stage_.program.buffer_widths[input], width_), kResidual});
  }
  // A router, experts of `types` (gate, up, down), and a shared one if it has a width.
  void mixture(std::uint32_t experts, std::uint32_t used, std::uint32_t hidden,
               const std::array<QuantType, 3>& types, std::uint32_t shared_width = 0) {
    std::vector<Projection> firsts{into(experts)};
    if (shared_width > 0) {
      firsts.insert(firsts.end(), {into(1), into(shared_width, types[0])});
      firsts.push_back({matrix(types[0], width_, shared_width), firsts[2].output, Combine::kGate});
    }
    project_normed(firsts);
    add(Experts{
        firsts[0].output, norm(width_), kEpsilon, used, matrix(types[0], width_, hidden, experts),
        matrix(types[1], width_, hidden, experts), matrix(types[2], hidden, width_, experts)});
    if (shared_width == 0) return;
    project(firsts[2].output, {matrix(types[2], shared_width, width_), kResidual, Combine::kAdd,
                               kNone, firsts[1].output});
  }
  void attention(KvType type, const AttentionShape& shape) {
    attend(attention_inputs(type, shape));
  }
  void attend(const Attention& op) {
    if (op.window > 0 && capacity().states == 0) {
      capacity().states = kSequences;
      capacity().has_only_windows = 1;
    }
    add(op);
    expose(op.output);
  }
  void keep_keys(KvType type, std::uint32_t long_prompt) {
    capacity().kv_type = type;
    const std::uint32_t pages = pages_for(long_prompt + kMostGeneratedRows);
    capacity().kv_pages = pages * kSequences;
    capacity().context = pages * kPageTokens;
  }
  TensorId frequencies(std::uint32_t rotary_size) {
    Fill fill;
    for (std::uint32_t i = 0; i < rotary_size; i += 2) {
      fill.values.push_back(
          std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(rotary_size)));
    }
    return rotary_size == 0 ? kNone : vector(rotary_size / 2, fill);
  }
  // Adds its projections, and leaves the operation to be changed and passed to attend().
  Attention attention_inputs(KvType type, const AttentionShape& shape) {
    keep_keys(type, shape.long_prompt);
    const std::uint32_t gated = shape.is_gated_and_normed ? 1 : 0;
    const Projection query = into(shape.heads * shape.head_size * (1 + gated));
    const Projection key = into(shape.kv_heads * shape.head_size);
    const Projection value = into(shape.kv_heads * shape.head_size);
    project_normed({query, key, value});
    const BufferId output = buffer(shape.heads * shape.head_size);
    return Attention{query.output,
                     key.output,
                     value.output,
                     output,
                     shape.heads,
                     shape.kv_heads,
                     shape.head_size,
                     gated,
                     gated ? norm(shape.head_size) : kNone,
                     gated ? norm(shape.head_size) : kNone,
                     kEpsilon,
                     frequencies(shape.rotary_size),
                     shape.rotary_size,
                     gated ? RopePairs::kHalves : RopePairs::kAdjacent};
  }
  void delta_net(const DeltaNetShape& shape) {
    const std::uint32_t heads = shape.value_heads;
    const std::uint32_t channels = (2 * shape.key_heads + heads) * shape.head_size;
    const auto for_each_head = [&](std::vector<float> values) {
      for (std::size_t i = 0; values.size() < heads; ++i) values.push_back(values[i]);
      return vector(heads, {.values = std::move(values)});
    };
    capacity().states = 2 * kSequences;
    capacity().journal_rows = kJournalRows;
    const Projection qkv = into(channels);
    const Projection gate = into(heads * shape.head_size);
    const Projection alpha = into(heads);
    const Projection beta = into(heads);
    project_normed({qkv, gate, alpha, beta});
    const BufferId output = buffer(heads * shape.head_size);
    add(DeltaNet{qkv.output, gate.output, alpha.output, beta.output, output, shape.key_heads, heads,
                 shape.head_size, vector(channels * kConvTaps, {0, 0.5F}),
                 for_each_head({-0.01F, -0.1F, -1, -3, -0.3F, -0.002F}),
                 for_each_head({0, 1, -2, -9, 0.5F, 95}), norm(shape.head_size), kEpsilon,
                 shape.has_adjacent_values, shape.bundled_keys});
    expose(output);
  }
  // The operations from here on, after predict(), are a drafter's. Gives the model's residual.
  BufferId begin_drafter(std::uint32_t width) {
    Program& program = stage_.program;
    program.drafter.residual = buffer(std::exchange(width_, width));
    program.buffer_widths[kResidual] = width;
    return program.drafter.residual;
  }
  Stage predict(QuantType type = QuantType::kF32, std::uint32_t vocabulary = kVocabulary,
                float cap = 0) {
    add(Predict{.norm = norm(width_),
                .epsilon = kEpsilon,
                .weight = matrix(type, width_, vocabulary),
                .cap = cap});
    Stage finished = stage_;
    if (Program& program = finished.program; program.has_drafter()) {
      std::swap(program.buffer_widths[kResidual], program.buffer_widths[program.drafter.residual]);
    }
    return finished;
  }
  const Stage& stage() const { return stage_; }

 private:
  TensorId tensor(const Tensor& shape, Fill fill) {
    stage_.program.tensors.push_back(shape);
    stage_.fills.push_back(std::move(fill));
    return static_cast<TensorId>(stage_.fills.size() - 1);
  }

  std::uint32_t width_;
  Stage stage_;
};

}  // namespace diemux::kernels::selftest
