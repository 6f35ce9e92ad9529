#include <algorithm>
#include <cmath>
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
  for (std::size_t i = 0; i < source.factors.size(); ++i) values.at(i) *= source.factors[i];
  return values;
}

void read_as_stored(const Source& source, const kernels::Tensor& tensor,
                    const kernels::Piece& piece, std::span<std::byte> out) {
  if (tensor.use == kernels::TensorUse::kVector) {
    const std::vector<float> values = vector_values(source, tensor.columns);
    std::ranges::copy(std::as_bytes(std::span(values)).subspan(piece.first_byte, out.size()),
                      out.begin());
    return;
  }
  const std::uint64_t stored_bytes = kernels::row_bytes(tensor.type, source.tensor->shape[0]);
  const std::uint64_t first_byte =
      kernels::row_bytes(tensor.type, source.first_column) + piece.first_byte;
  const std::uint64_t bytes_per_row = out.size() / piece.row_count;
  for (std::uint64_t row = piece.first_row; !out.empty();) {
    std::uint64_t in_run = row % tensor.rows;
    auto run = source.runs.begin();
    for (; run != source.runs.end() && in_run >= run->count; ++run) in_run -= run->count;
    // A draft model's vocabulary may have less padding than the model's.
    if (run == source.runs.end()) return std::fill(out.begin(), out.end(), std::byte{0});
    const std::uint64_t count = bytes_per_row == stored_bytes
                                    ? std::min(run->count - in_run, out.size() / bytes_per_row)
                                    : 1;
    const std::uint64_t in_file = row / tensor.rows * source.rows_in_file + run->first + in_run;
    source.file->read(*source.tensor, in_file * stored_bytes + first_byte,
                      out.first(count * bytes_per_row));
    out = out.subspan(count * bytes_per_row);
    row += count;
  }
}

void read_piece(const Source& source, const kernels::Tensor& tensor, const kernels::Piece& piece,
                std::span<std::byte> out) {
  if (source.dealt_columns == 0) return read_as_stored(source, tensor, piece, out);
  const std::uint64_t bytes_per_row = kernels::row_bytes(tensor.type, tensor.columns);
  const std::uint64_t run_bytes = kernels::row_bytes(tensor.type, source.dealt_columns);
  const std::uint64_t runs_of_slice = tensor.columns / source.dealt_columns / kernels::kSlices;
  std::vector<std::byte> stored(piece.row_count * bytes_per_row);
  read_as_stored(source, tensor, {piece.first_row, piece.row_count}, stored);
  // A piece has whole rows or whole slices.
  for (std::uint64_t done = 0; done < out.size(); done += run_bytes) {
    const std::uint64_t at = piece.first_byte + done;
    const std::uint64_t run = at % bytes_per_row / run_bytes;
    const std::uint64_t stored_run = run % runs_of_slice * kernels::kSlices + run / runs_of_slice;
    std::copy_n(&stored[at - run * run_bytes + stored_run * run_bytes], run_bytes, &out[done]);
  }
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
  if (!source.cut) return read_piece(source, tensor, {first_row, row_count, 0, out.size()}, out);
  for_each_piece(source.whole, tensor, *source.cut, {first_row, row_count},
                 [&](const kernels::Piece& piece) {
                   read_piece(source, source.whole, piece, out.first(piece.bytes));
                   out = out.subspan(piece.bytes);
                 });
}

Stage Stage::for_rank(const kernels::Division& division, std::uint32_t rank) && {
  if (division.ranks == 1) return std::move(*this);
  kernels::RankProgram own = rank_of(program, division, rank);
  Stage stage{std::move(own.program)};
  for (std::size_t i = 0; i < own.origins.size(); ++i) {
    const bool is_exchange = std::holds_alternative<kernels::Exchange>(stage.program.operations[i]);
    stage.labels.push_back(is_exchange ? "exchange" : labels[own.origins[i]]);
  }
  for (kernels::Cut& cut : own.cuts) {
    Source& source = stage.sources.emplace_back(sources[cut.source]);
    source.whole = program.tensors[cut.source];
    source.cut = std::move(cut);
  }
  return stage;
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
