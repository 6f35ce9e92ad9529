#include "model/convert/recipe.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "kernels/quant/rows.h"

namespace diemux::convert {
namespace {

using kernels::QuantType;

constexpr std::uint64_t kChunkWeights = 1 << 18;
// Each chunk reads the whole matrix, so there should be one: gpt-oss's experts have 2^23 weights.
constexpr std::uint64_t kTransposedChunkWeights = 1 << 24;
constexpr std::uint64_t kPackedBytes = 16;  // Of an MXFP4 block, without its exponent.

[[noreturn]] void refuse_damage(const StoredTensor& tensor) {
  throw Error(
      fmt::format("{} is damaged: {} holds a NaN or an infinity", tensor.path, tensor.name));
}

std::uint64_t origin(const std::vector<std::uint64_t>& order, std::uint64_t index) {
  return order.empty() ? index : order[index];
}

// These fill `values` with whole rows of the result, from `first_row` of `part`.
void read_rows(const Recipe& recipe, const Recipe::Part& part, std::uint64_t first_row,
               std::span<float> values) {
  if (recipe.row_order.empty() && recipe.column_order.empty())
    return part.tensor->read((part.first_row + first_row) * recipe.columns, values);
  std::vector<float> stored(recipe.stored_columns);
  for (std::uint64_t row = 0; row < values.size() / recipe.columns; ++row) {
    part.tensor->read((part.first_row + origin(recipe.row_order, first_row + row)) * stored.size(),
                      stored);
    for (std::uint64_t column = 0; column < recipe.columns; ++column)
      values[row * recipe.columns + column] = stored[origin(recipe.column_order, column)];
  }
}

void read_transposed(const Recipe& recipe, const Recipe::Part& part, std::uint64_t first_row,
                     std::span<float> values) {
  std::vector<float> stored(recipe.stored_columns);
  for (std::uint64_t column = 0; column < recipe.columns; ++column) {
    part.tensor->read((part.first_row + column) * stored.size(), stored);
    for (std::uint64_t row = 0; row < values.size() / recipe.columns; ++row)
      values[row * recipe.columns + column] = stored[origin(recipe.row_order, first_row + row)];
  }
}

void convert_rows(const Recipe& recipe, const Recipe::Part& part, std::uint64_t first_row,
                  std::span<float> values) {
  (recipe.transposes ? read_transposed : read_rows)(recipe, part, first_row, values);
  if (recipe.change != Recipe::Change::kNone) {
    for (float& value : values)
      value = recipe.change == Recipe::Change::kAddOne ? value + 1 : -std::exp(value);
  }
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    refuse_damage(*part.tensor);
}

// The checkpoint packs neighbours into a byte, and GGUF packs weights 16 apart.
void repack_block(const std::byte* stored, std::byte* packed) {
  constexpr std::byte kLow{0x0F};
  for (std::uint64_t i = 0; i < kPackedBytes / 2; ++i) {
    const std::byte early = stored[i];
    const std::byte late = stored[i + kPackedBytes / 2];
    packed[2 * i] = (early & kLow) | late << 4;
    packed[2 * i + 1] = early >> 4 | (late & ~kLow);
  }
}

// The rows must keep their order, though some may be left out.
void repack_rows(const Recipe& recipe, const Recipe::Part& part, std::uint64_t first_row,
                 std::span<std::byte> bytes) {
  const std::uint64_t row_blocks = recipe.columns / (2 * kPackedBytes);
  const std::uint64_t rows = bytes.size() / (row_blocks * (1 + kPackedBytes));
  const std::uint64_t first = origin(recipe.row_order, first_row);
  const std::uint64_t stored_rows = origin(recipe.row_order, first_row + rows - 1) + 1 - first;
  std::vector<std::byte> exponents(stored_rows * row_blocks);
  std::vector<std::byte> stored(exponents.size() * kPackedBytes);
  recipe.exponents->read_bytes((part.first_row + first) * row_blocks, exponents);
  part.tensor->read_bytes((part.first_row + first) * row_blocks * kPackedBytes, stored);
  if (std::ranges::count(exponents, std::byte{0xFF}) != 0) refuse_damage(*recipe.exponents);
  std::byte* next = bytes.data();
  for (std::uint64_t row = 0; row < rows; ++row) {
    const std::uint64_t start = (origin(recipe.row_order, first_row + row) - first) * row_blocks;
    for (std::uint64_t block = start; block < start + row_blocks; ++block) {
      *next = exponents[block];
      repack_block(&stored[block * kPackedBytes], next + 1);
      next += 1 + kPackedBytes;
    }
  }
}

}  // namespace

void write_tensor(const Recipe& recipe, QuantType type, const OnBytes& write) {
  const std::uint64_t chunk_rows = std::max<std::uint64_t>(
      1, (recipe.transposes ? kTransposedChunkWeights : kChunkWeights) / recipe.columns);
  std::vector<float> values;
  std::vector<std::byte> bytes;
  for (const Recipe::Part& part : recipe.parts) {
    for (std::uint64_t row = 0; row < recipe.rows; row += chunk_rows) {
      const std::uint64_t weights = std::min(chunk_rows, recipe.rows - row) * recipe.columns;
      bytes.resize(kernels::row_bytes(type, weights));
      if (recipe.exponents != nullptr) {
        repack_rows(recipe, part, row, bytes);
      } else {
        values.resize(weights);
        convert_rows(recipe, part, row, values);
        kernels::quantize_row(type, values, bytes);
      }
      write(bytes);
    }
  }
}

}  // namespace diemux::convert
