#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "kernels/ops/costs.h"
#include "kernels/quant/rows.h"
#include "model/arch/model.h"

namespace diemux::arch {
namespace {

// Programs take vectors in F32, whatever the file holds.
std::vector<float> vector_values(const Source& source, std::size_t length) {
  if (source.tensor == nullptr) return source.values;
  std::vector<float> values(length);
  kernels::dequantize_row(*source.tensor->type, source.file->read_all(*source.tensor), values);
  return values;
}

}  // namespace

void Stage::read_rows(kernels::TensorId id, std::uint32_t first_row, std::uint32_t row_count,
                      std::span<std::byte> out) const {
  const kernels::Tensor& tensor = program.tensors.at(id);
  const Source& source = sources.at(id);
  const std::uint64_t bytes_per_row = kernels::row_bytes(tensor.type, tensor.columns);
  const std::uint64_t end = std::uint64_t{first_row} + row_count;
  if (row_count == 0 || end > std::uint64_t{tensor.rows} * tensor.experts ||
      out.size() != row_count * bytes_per_row) {
    throw std::invalid_argument("no such rows of " + source.name);
  }
  if (tensor.use == kernels::TensorUse::kVector) {
    std::memcpy(out.data(), vector_values(source, tensor.columns).data(), out.size());
    return;
  }
  // A draft model's vocabulary may have less padding than the model's.
  const std::uint64_t stored_end =
      std::min<std::uint64_t>(end, std::uint64_t{source.rows_in_file} * tensor.experts);
  if (stored_end < end) std::ranges::fill(out, std::byte{0});
  for (std::uint64_t row = first_row; row < stored_end;) {
    const std::uint64_t in_expert = row % tensor.rows;
    const std::uint64_t in_file =
        row / tensor.rows * source.rows_in_file + source.first_row + in_expert;
    const std::uint64_t count = std::min(stored_end - row, tensor.rows - in_expert);
    source.file->read(*source.tensor, in_file * bytes_per_row,
                      out.subspan((row - first_row) * bytes_per_row, count * bytes_per_row));
    row += count;
  }
}

Cost cost_of(const kernels::Program& program, const kernels::Operation& operation) {
  // Embedding copies a row, and attention's work grows with the position: neither is counted.
  if (std::holds_alternative<kernels::Embed>(operation) ||
      std::holds_alternative<kernels::Attention>(operation)) {
    return {};
  }
  const kernels::Span token{.row_count = 1, .output_count = 1};
  const kernels::Work work = kernels::operation_work(program, operation, {&token, 1});
  return {static_cast<std::uint64_t>(std::llround(work.weight_bytes)),
          static_cast<std::uint64_t>(std::llround(work.flops))};
}

}  // namespace diemux::arch
