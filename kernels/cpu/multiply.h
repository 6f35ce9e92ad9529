#pragma once

// The loops that take nearly all the time, compiled once for each instruction set.

#include <cstddef>
#include <cstdint>

#include "kernels/quant/type.h"

namespace diemux::kernels::cpu {

// Rows that are decoded together.
inline constexpr std::size_t kRowsAtOnce = 4;

// Rows of weights, one after another, as a GGUF file stores them. `columns` is a multiple of 8.
struct Matrix {
  QuantType type = QuantType::kF32;
  const std::byte* data = nullptr;
  std::size_t columns = 0;
  std::size_t rows = 0;

  Matrix slice(std::size_t first_row, std::size_t row_count) const {
    return {type, data + first_row * row_bytes(type, columns), columns, row_count};
  }
};

struct Product {
  Matrix matrix;
  const float* inputs = nullptr;  // [input_count][columns]
  std::size_t input_count = 0;
  float* outputs = nullptr;  // [input_count][output_stride], of which `rows` each are written.
  std::size_t output_stride = 0;
  bool is_sliced = false;  // Summed as order.h says, so that ranks could share its columns.
};

struct Multiplier {
  const char* name;
  // Each output is summed alike: column c goes to partial sum c % 8, and those are added in pairs.
  // In a sliced product, that gives each slice's sum.
  // `scratch` takes kRowsAtOnce * columns values.
  void (*multiply)(const Product& product, float* scratch);
  // sums[i] += the sum over r, in order, of factors[i * stride + r] * row r, for i below `count`.
  // `scratch` takes `columns` values.
  void (*add_rows)(const Matrix& matrix, const float* factors, std::size_t stride,
                   std::size_t count, float* sums, float* scratch);
};

Multiplier choose_multiplier(bool allow_avx2);

}  // namespace diemux::kernels::cpu
