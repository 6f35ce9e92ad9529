#include "kernels/cpu/multiply.h"

#include <algorithm>
#include <cstring>

#include "kernels/ops/order.h"
#include "kernels/quant/blocks.h"

namespace diemux::kernels::cpu {
namespace {

constexpr std::size_t kPartialSums = 8;

using FourFloats = float __attribute__((vector_size(16)));
using EightFloats = float __attribute__((vector_size(32)));

// The products of kRowsAtOnce decoded rows with kInputs inputs, over the first `end` columns.
template <typename Vector, std::size_t kInputs>
void multiply_columns(const float* rows, const float* inputs, std::size_t columns, std::size_t end,
                      float (&totals)[kInputs][kRowsAtOnce]) {
  constexpr std::size_t kLanes = sizeof(Vector) / sizeof(float);
  constexpr std::size_t kParts = kPartialSums / kLanes;
  Vector sums[kInputs][kRowsAtOnce][kParts] = {};
  for (std::size_t column = 0; column < end; column += kPartialSums) {
    for (std::size_t part = 0; part < kParts; ++part) {
      for (std::size_t row = 0; row < kRowsAtOnce; ++row) {
        Vector weights;
        std::memcpy(&weights, rows + row * columns + column + part * kLanes, sizeof weights);
        for (std::size_t input = 0; input < kInputs; ++input) {
          Vector values;
          std::memcpy(&values, inputs + input * columns + column + part * kLanes, sizeof values);
          sums[input][row][part] += weights * values;
        }
      }
    }
  }
  for (std::size_t input = 0; input < kInputs; ++input) {
    for (std::size_t row = 0; row < kRowsAtOnce; ++row) {
      const auto pair = [&](std::size_t i) {
        return sums[input][row][0][i] + sums[input][row][kParts - 1][kLanes - 4 + i];
      };
      totals[input][row] = (pair(0) + pair(2)) + (pair(1) + pair(3));
    }
  }
}

// From `input` on, with the rows from `first_row` on, which are decoded.
template <typename Vector, std::size_t kInputs>
void multiply_tile(const Product& product, const float* decoded, std::size_t input,
                   std::size_t first_row) {
  const std::size_t columns = product.matrix.columns;
  const auto units = static_cast<std::uint32_t>(columns / kUnitColumns);
  float totals[kSlices][kInputs][kRowsAtOnce];
  std::size_t first = 0;
  for (std::uint32_t slice = 0; first < columns; ++slice) {
    const std::size_t end =
        product.is_sliced ? slice_start(units, slice + 1) * kUnitColumns : columns;
    multiply_columns<Vector>(decoded + first, product.inputs + input * columns + first, columns,
                             end - first, totals[slice]);
    first = end;
  }
  const std::size_t rows = std::min(kRowsAtOnce, product.matrix.rows - first_row);
  for (std::size_t i = 0; i < kInputs; ++i) {
    float* outputs = product.outputs + (input + i) * product.output_stride + first_row;
    for (std::size_t row = 0; row < rows; ++row) {
      outputs[row] = product.is_sliced ? sum_slices(&totals[0][i][row], kInputs * kRowsAtOnce)
                                       : totals[0][i][row];
    }
  }
}

using Decode = void (*)(QuantType, const std::byte*, float*, std::size_t);

// kInputs is as many as the registers hold sums for.
template <typename Vector, std::size_t kInputs>
void multiply(const Product& product, float* scratch, Decode decode) {
  const Matrix& matrix = product.matrix;
  const std::size_t columns = matrix.columns;
  const std::size_t bytes_per_row = row_bytes(matrix.type, columns);
  for (std::size_t row = 0; row < matrix.rows; row += kRowsAtOnce) {
    const std::size_t rows = std::min(kRowsAtOnce, matrix.rows - row);
    decode(matrix.type, matrix.data + row * bytes_per_row, scratch, rows * columns);
    std::fill(scratch + rows * columns, scratch + kRowsAtOnce * columns, 0.0F);
    std::size_t input = 0;
    for (; input + kInputs <= product.input_count; input += kInputs) {
      multiply_tile<Vector, kInputs>(product, scratch, input, row);
    }
    for (; input < product.input_count; ++input) {
      multiply_tile<Vector, 1>(product, scratch, input, row);
    }
  }
}

void add_rows(const Matrix& matrix, const float* factors, std::size_t stride, std::size_t count,
              float* __restrict sums, float* __restrict scratch, Decode decode) {
  const std::size_t columns = matrix.columns;
  const std::size_t bytes_per_row = row_bytes(matrix.type, columns);
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    decode(matrix.type, matrix.data + row * bytes_per_row, scratch, columns);
    for (std::size_t i = 0; i < count; ++i) {
      const float factor = factors[i * stride + row];
      for (std::size_t c = 0; c < columns; ++c) sums[i * columns + c] += factor * scratch[c];
    }
  }
}

// `flatten` pulls the shared code into each version, so that it takes that version's instructions.
// AVX2 goes without FMA, which would round differently.

[[gnu::flatten, gnu::noinline]] void decode_sse2(QuantType type, const std::byte* blocks,
                                                 float* values, std::size_t count) {
  decode_weights(type, blocks, values, count);
}

[[gnu::flatten, gnu::noinline, gnu::target("avx2")]] void decode_avx2(QuantType type,
                                                                      const std::byte* blocks,
                                                                      float* values,
                                                                      std::size_t count) {
  decode_weights(type, blocks, values, count);
}

[[gnu::flatten]] void multiply_sse2(const Product& product, float* scratch) {
  multiply<FourFloats, 1>(product, scratch, decode_sse2);
}

[[gnu::flatten, gnu::target("avx2")]] void multiply_avx2(const Product& product, float* scratch) {
  multiply<EightFloats, 2>(product, scratch, decode_avx2);
}

[[gnu::flatten]] void add_rows_sse2(const Matrix& matrix, const float* factors, std::size_t stride,
                                    std::size_t count, float* sums, float* scratch) {
  add_rows(matrix, factors, stride, count, sums, scratch, decode_sse2);
}

[[gnu::flatten, gnu::target("avx2")]] void add_rows_avx2(const Matrix& matrix, const float* factors,
                                                         std::size_t stride, std::size_t count,
                                                         float* sums, float* scratch) {
  add_rows(matrix, factors, stride, count, sums, scratch, decode_avx2);
}

}  // namespace

Multiplier choose_multiplier(bool allow_avx2) {
  if (allow_avx2 && __builtin_cpu_supports("avx2")) return {"AVX2", multiply_avx2, add_rows_avx2};
  return {"SSE2", multiply_sse2, add_rows_sse2};
}

}  // namespace diemux::kernels::cpu
