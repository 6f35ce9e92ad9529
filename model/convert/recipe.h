#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "model/convert/safetensors.h"

namespace diemux::convert {

// How to make one GGUF tensor out of a checkpoint's.
struct Recipe {
  // One matrix: the whole tensor, an expert, or a head's share.
  struct Part {
    const StoredTensor* tensor;
    std::uint64_t first_row = 0;
  };
  enum class Change { kNone, kAddOne, kNegatedExp };

  std::vector<Part> parts;
  std::uint64_t rows = 1;  // Of each part of the result.
  std::uint64_t columns = 0;
  std::uint64_t stored_columns = 0;  // Of the checkpoint's rows.
  bool transposes = false;           // The checkpoint's columns become rows.
  // Where each row and column comes from. Empty if they stay in place.
  std::vector<std::uint64_t> row_order;
  std::vector<std::uint64_t> column_order;
  Change change = Change::kNone;
  // Each block's exponent, if the parts are MXFP4. Then they stay so.
  const StoredTensor* exponents = nullptr;
};

using OnBytes = std::function<void(std::span<const std::byte>)>;

// Gives the tensor's bytes a piece at a time. Throws Error for a NaN or an infinity.
void write_tensor(const Recipe& recipe, kernels::QuantType type, const OnBytes& write);

}  // namespace diemux::convert
