#include "kernels/ops/cut.h"

#include <algorithm>

namespace diemux::kernels {

void for_each_piece(const Tensor& source, const Tensor& own, const Cut& cut, Run rows,
                    const std::function<void(const Piece&)>& visit) {
  if (source.use == TensorUse::kVector) {
    for (const Run& run : cut.runs) visit({0, 1, 4ULL * run.first, 4ULL * run.count});
    return;
  }
  const std::uint64_t bytes = row_bytes(own.type, own.columns);
  for (std::uint32_t row = rows.first; row < rows.first + rows.count;) {
    std::uint32_t in_run = row % own.rows;
    const Run* run = cut.runs.data();
    for (; in_run >= run->count; ++run) in_run -= run->count;
    const std::uint32_t count = own.columns == source.columns
                                    ? std::min(run->count - in_run, rows.first + rows.count - row)
                                    : 1;
    visit({row / own.rows * source.rows + run->first + in_run, count,
           row_bytes(own.type, cut.first_column), count * bytes});
    row += count;
  }
}

}  // namespace diemux::kernels
