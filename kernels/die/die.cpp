#include "kernels/die/die.h"

#include <fmt/core.h>

namespace diemux::kernels {

std::uint64_t upload_bytes(const Program& program, const Upload& upload) {
  if (static_cast<std::size_t>(upload.tensor) >= program.tensors.size()) {
    throw DieError(fmt::format("an upload for tensor {}, which the program lacks", upload.tensor));
  }
  const Tensor& tensor = program.tensors[upload.tensor];
  const std::uint64_t rows = std::uint64_t{tensor.rows} * tensor.experts;
  const std::uint64_t end = std::uint64_t{upload.first_row} + upload.row_count;
  const std::uint64_t bytes = upload.row_count * row_bytes(tensor.type, tensor.columns);
  if (end > rows || upload.first_row % kTileRows != 0 || (end % kTileRows != 0 && end != rows) ||
      bytes == 0 || bytes > kMaxUploadBytes) {
    throw DieError(fmt::format("rows {} to {} are not a valid piece of tensor {}", upload.first_row,
                               end, upload.tensor));
  }
  return bytes;
}

}  // namespace diemux::kernels
