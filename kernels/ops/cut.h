#pragma once

// Which of a tensor's bytes a rank holds.

#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/ops/program.h"

namespace diemux::kernels {

struct Run {
  std::uint32_t first = 0;
  std::uint32_t count = 0;

  bool operator==(const Run&) const = default;
};

// One of a rank's tensors, as a part of the whole program's.
struct Cut {
  TensorId source = kNone;
  std::vector<Run> runs;  // Of each expert's rows, or of a vector's values.
  std::uint32_t first_column = 0;

  bool operator==(const Cut&) const = default;
};

// Whole rows of the source tensor, counted through its experts; or else a part of one row.
struct Piece {
  std::uint32_t first_row = 0;
  std::uint32_t row_count = 1;
  std::uint64_t first_byte = 0;
  std::uint64_t bytes = 0;
};

// Visits what makes up some rows of `own`, in order.
void for_each_piece(const Tensor& source, const Tensor& own, const Cut& cut, Run rows,
                    const std::function<void(const Piece&)>& visit);

}  // namespace diemux::kernels
