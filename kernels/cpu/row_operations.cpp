// The operations that work on a row's values, with no matrix and no memory of their own.

#include <numbers>
#include <numeric>

#include "kernels/cpu/operations.h"

namespace diemux::kernels::cpu {
namespace {

void rescale(const Rescale& op, const StepContext& step, std::size_t row, std::size_t group) {
  const std::size_t size = step.width(op.input) / op.groups;
  const float* input = step.buffer(op.input, row) + group * size;
  const double mean =
      op.norm == NormKind::kLayer ? std::accumulate(input, input + size, 0.0) / size : 0;
  double squares = 0;
  for (std::size_t i = 0; i < size; ++i) squares += (input[i] - mean) * (input[i] - mean);
  const double shrink =
      op.norm == NormKind::kNoNorm ? 1 : 1 / std::sqrt(squares / size + op.epsilon);

  const float* weight = step.vector(op.weight);
  const float* bias = step.vector(op.bias);
  const float* addend = op.addend == kNone ? nullptr : step.buffer(op.addend, row) + group * size;
  const float factor = op.factor * (op.scale == kNone ? 1 : *step.vector(op.scale));
  float* output = step.buffer(op.output, row) + group * size;
  for (std::size_t i = 0; i < size; ++i) {
    auto value = static_cast<float>((input[i] - mean) * shrink);
    if (weight != nullptr) value *= weight[i];
    if (bias != nullptr) value += bias[i];
    if (addend != nullptr) value += addend[i];
    output[i] = value * factor;
  }
}

}  // namespace

float activate(Activation activation, float gate, float up) {
  switch (activation) {
    case Activation::kSilu:
      return silu(gate) * up;
    case Activation::kTanhGelu:
      // (1 + tanh(y)) / 2 is sigmoid(2y).
      return gate * sigmoid(1.595769122F * (gate + 0.044715F * gate * gate * gate)) * up;
    case Activation::kErfGelu:
      return gate * std::erfc(-gate / std::numbers::sqrt2_v<float>) / 2 * up;
    case Activation::kClampedSilu:
      break;
  }
  gate = std::min(gate, kClampLimit);
  return gate * sigmoid(kClampedSlope * gate) * (std::clamp(up, -kClampLimit, kClampLimit) + 1);
}

Needs needs(const Rescale& /*op*/, const Program& /*program*/) {
  return {};
}

void run(const Rescale& op, const StepContext& step) {
  step.threads.run(step.rows(), [&](std::size_t row, std::uint32_t) {
    for (std::size_t group = 0; group < op.groups; ++group) rescale(op, step, row, group);
  });
}

Needs needs(const Activate& /*op*/, const Program& /*program*/) {
  return {};
}

void run(const Activate& op, const StepContext& step) {
  step.threads.run(step.rows(), [&](std::size_t row, std::uint32_t) {
    float* gate = step.buffer(op.gate, row);
    const float* up = op.up == kNone ? nullptr : step.buffer(op.up, row) + op.up_start;
    for (std::size_t i = 0; i < step.width(op.gate); ++i) {
      gate[i] = activate(op.activation, gate[i], up == nullptr ? 1 : up[i]);
    }
  });
}

Needs needs(const AddPlace& /*op*/, const Program& /*program*/) {
  return {};
}

void run(const AddPlace& op, const StepContext& step) {
  const std::size_t width = step.width(kResidual);
  for (const Span& span : step.spans()) {
    const float* type = step.vector(op.types);
    for (std::size_t row = span.first_row; row < span.first_row + span.row_count; ++row) {
      float* residual = step.buffer(kResidual, row);
      for (std::size_t i = 0; i < width; ++i) residual[i] += type[i];
      if (step.tokens()[row] == op.separator) type = step.vector(op.types) + width;
      if (op.positions == kNone) continue;
      const float* place = step.vector(op.positions) + step.position_of(row) * width;
      for (std::size_t i = 0; i < width; ++i) residual[i] += place[i];
    }
  }
}

}  // namespace diemux::kernels::cpu
