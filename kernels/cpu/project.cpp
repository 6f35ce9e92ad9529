#include <array>

#include "kernels/cpu/operations.h"
#include "kernels/ops/order.h"
#include "kernels/ops/rounding.h"
#include "kernels/quant/rows.h"

namespace diemux::kernels::cpu {
namespace {

// A task is worth waking a thread for, and its inputs stay in the cache while its rows pass.
constexpr std::size_t kTaskWeights = 1 << 16;
constexpr std::size_t kTaskInputs = 64;

std::size_t task_rows(const Matrix& matrix) {
  return divide_up(kTaskWeights, matrix.columns * kRowsAtOnce) * kRowsAtOnce;
}

std::size_t task_count(const Product& product) {
  return divide_up(product.matrix.rows, task_rows(product.matrix)) *
         divide_up(product.input_count, kTaskInputs);
}

Product task_of(const Product& whole, std::size_t task) {
  const Matrix& matrix = whole.matrix;
  const std::size_t rows = task_rows(matrix);
  const std::size_t row_groups = divide_up(matrix.rows, rows);
  const std::size_t row = task % row_groups * rows;
  const std::size_t input = task / row_groups * kTaskInputs;
  return {.matrix = matrix.slice(row, std::min(rows, matrix.rows - row)),
          .inputs = whole.inputs + input * matrix.columns,
          .input_count = std::min(kTaskInputs, whole.input_count - input),
          .outputs = whole.outputs + input * whole.output_stride + row,
          .output_stride = whole.output_stride,
          .is_sliced = whole.is_sliced};
}

struct ProjectScratch {
  ProjectScratch(const Project& op, const Program& program, Scratch& scratch) {
    const std::size_t rows = program.capacity.step_rows;
    inputs = scratch.take(rows, program.buffer_widths[op.input]);
    for (std::size_t i = 0; i < op.count; ++i) {
      products[i] = scratch.take(rows, program.buffer_widths[op.projections[i].output]);
    }
  }

  float* inputs;
  std::array<float*, 4> products{};
};

void combine(const Projection& projection, const float* products, std::size_t row,
             const StepContext& step) {
  const std::size_t width = step.width(projection.output);
  const float* bias = step.vector(projection.bias);
  const float scale =
      projection.sigmoid_scale == kNone ? 1 : sigmoid(*step.buffer(projection.sigmoid_scale, row));
  float* out = step.buffer(projection.output, row);
  for (std::size_t i = 0; i < width; ++i) {
    const float y = (products[row * width + i] + (bias == nullptr ? 0 : bias[i])) * scale;
    if (projection.combine == Combine::kStore || projection.combine == Combine::kSlice) out[i] = y;
    if (projection.combine == Combine::kAdd) out[i] += y;
    if (projection.combine == Combine::kGate) out[i] = silu(out[i]) * y;
  }
}

}  // namespace

void StepContext::multiply(std::span<const Product> products) const {
  std::size_t tasks = 0;
  for (const Product& product : products) tasks += task_count(product);
  threads.run(tasks, [&](std::size_t task, std::uint32_t thread) {
    const Product* product = products.data();
    while (task >= task_count(*product)) task -= task_count(*product++);
    multiplier.multiply(task_of(*product, task), reinterpret_cast<float*>(thread_scratch(thread)));
  });
}

Needs needs(const Embed& /*op*/, const Program& /*program*/) {
  return {};
}

void run(const Embed& op, const StepContext& step) {
  const Matrix table = step.matrix(op.table);
  for (std::size_t row = 0; row < step.rows(); ++row) {
    dequantize_row(table.type,
                   {table.slice(step.tokens()[row], 1).data, row_bytes(table.type, table.columns)},
                   {step.buffer(op.output, row), table.columns});
  }
}

Needs needs(const Project& op, const Program& program) {
  Scratch scratch;
  ProjectScratch(op, program, scratch);
  return {.scratch_bytes = scratch.used()};
}

void run(const Project& op, const StepContext& step) {
  Scratch memory = step.scratch();
  const ProjectScratch scratch(op, step.program, memory);
  const std::size_t width = step.matrix(op.projections[0].weight).columns;
  step.threads.run(step.rows(), [&](std::size_t row, std::uint32_t) {
    normalise(step.buffer(op.input, row) + op.first_column, step.vector(op.norm), op.epsilon, width,
              scratch.inputs + row * width);
  });

  std::array<Product, 4> products;
  for (std::size_t i = 0; i < op.count; ++i) {
    const Matrix matrix = step.matrix(op.projections[i].weight);
    products[i] = {matrix, scratch.inputs, step.rows(), scratch.products[i], matrix.rows};
    products[i].is_sliced = op.projections[i].combine == Combine::kAdd && has_every_slice(width);
  }
  step.multiply({products.data(), op.count});

  step.threads.run(step.rows(), [&](std::size_t row, std::uint32_t) {
    for (std::size_t i = 0; i < op.count; ++i) {
      combine(op.projections[i], scratch.products[i], row, step);
    }
  });
}

Needs needs(const ProjectHeads& /*op*/, const Program& /*program*/) {
  return {};
}

void run(const ProjectHeads& op, const StepContext& step) {
  const std::size_t heads = step.program.tensors[op.weight].experts;
  step.threads.run(heads * step.rows(), [&](std::size_t task, std::uint32_t thread) {
    const std::size_t head = task / step.rows();
    const std::size_t row = task % step.rows();
    const Matrix matrix = step.matrix(op.weight, head);
    step.multiplier.multiply({matrix, step.buffer(op.input, row) + head * matrix.columns, 1,
                              step.buffer(op.output, row) + head * matrix.rows, matrix.rows},
                             reinterpret_cast<float*>(step.thread_scratch(thread)));
  });
}

}  // namespace diemux::kernels::cpu
