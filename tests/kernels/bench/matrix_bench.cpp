// How fast each weight type's kernels run on one matrix, against the first GPU's own ceilings.
// Usage: matrix_bench [ROWS COLUMNS [TYPE...]]     By default 248320 x 2048, in every type.

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "kernels/cuda/cuda_die.h"
#include "kernels/ops/ring.h"
#include "kernels/quant/rows.h"

namespace diemux::kernels {
namespace {

constexpr std::uint32_t kVocabulary = 32;
constexpr std::uint32_t kPromptRows = 512;
constexpr std::size_t kSharedBytes = std::size_t{64} << 20;
// Copies of the matrix are read in turn until they total this, so that no cache holds them.
constexpr std::uint64_t kColdBytes = std::uint64_t{512} << 20;
constexpr int kRuns = 7;

class MatrixBench {
 public:
  MatrixBench() {
    void* memory =
        mmap(nullptr, kSharedBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    shared_ = {static_cast<std::byte*>(memory), kSharedBytes};
    die_->share(lease_, shared_);
    ceilings_ = die_->measure_ceilings(lease_);
    fmt::print("{}: copies {:.0f} GB/s (read plus written), {:.1f} TFLOP/s of plain FMAs\n",
               die_->info(lease_).name, ceilings_.copy_bytes_per_s / 1e9,
               ceilings_.fma_flops_per_s / 1e12);
  }

  void report(const Tensor& matrix) {
    const std::uint64_t bytes = row_bytes(matrix.type, matrix.columns) * matrix.rows;
    load(matrix, std::clamp<std::uint64_t>(kColdBytes / bytes, 2, 64));
    const double one = median_seconds(RowKind::kDecode, 1);
    const double rate = static_cast<double>(bytes) / one;
    fmt::print("{:8} {}x{}: {:7.1f} us, {:5.0f} GB/s, {:3.0f}% of copy; 4 rows take {:.2f}x; ",
               quant_info(matrix.type).name, matrix.rows, matrix.columns, one * 1e6, rate / 1e9,
               100 * rate / ceilings_.copy_bytes_per_s, median_seconds(RowKind::kDecode, 4) / one);
    const double flops = 2.0 * kPromptRows * matrix.rows * matrix.columns;
    fmt::print("prefill {:.1f} TFLOP/s\n",
               flops / median_seconds(RowKind::kPrefill, kPromptRows) / 1e12);
    std::fflush(stdout);
  }

 private:
  void load(const Tensor& matrix, std::size_t copies) {
    shape_ = {
        .capacity = {.context = kPromptRows, .step_rows = kPromptRows, .step_outputs = kMaxSpans},
        .stage_count = 2,
        .width = matrix.columns,
        .vocabulary = kVocabulary};
    Program program{.stage_count = 2,
                    .capacity = shape_.capacity,
                    .tensors = {{TensorUse::kMatrix, QuantType::kF32, matrix.columns, kVocabulary},
                                {TensorUse::kVector, QuantType::kF32, matrix.columns}},
                    .buffer_widths = {matrix.columns, matrix.rows},
                    .operations = {Embed{0}}};
    for (std::size_t copy = 0; copy < copies; ++copy) {
      const auto id = static_cast<TensorId>(program.tensors.size());
      program.tensors.push_back(matrix);
      program.operations.emplace_back(Project{kResidual, 1, 1e-5F, 1, {Projection{id, 1}}});
    }
    die_->load(lease_, program, shared_.data(), ring_layout(shape_));
    for (std::size_t id = 0; id < program.tensors.size(); ++id) {
      upload(static_cast<TensorId>(id), program.tensors[id]);
    }
    steps_ = 0;
  }

  void upload(TensorId id, const Tensor& tensor) {
    const std::uint64_t bytes_per_row = row_bytes(tensor.type, tensor.columns);
    const std::uint32_t piece_rows = kMaxUploadBytes / bytes_per_row / kTileRows * kTileRows;
    const auto staging = shared_.last(kMaxUploadBytes).first(piece_rows * bytes_per_row);
    fill_random_blocks(tensor.type, id, 0.05F, staging);
    for (std::uint32_t row = 0; row < tensor.rows; row += piece_rows) {
      die_->queue_upload(lease_,
                         {id, row, std::min(piece_rows, tensor.rows - row), staging.data()});
    }
    die_->wait(lease_);
  }

  double median_seconds(RowKind kind, std::uint32_t rows) {
    std::vector<std::uint32_t> tokens(rows);
    for (std::uint32_t i = 0; i < rows; ++i) tokens[i] = i % kVocabulary;
    std::vector<SpanInput> spans;
    const std::uint32_t span_rows = kind == RowKind::kDecode ? 1 : rows;
    for (std::uint32_t i = 0; i < rows; i += span_rows) spans.push_back({{&tokens[i], span_rows}});

    std::vector<double> seconds;
    for (int run = 0; run < kRuns; ++run) {
      StepWriter(shared_, shape_).write(++steps_, kind, spans);
      const std::vector<double> each = die_->profile_step(lease_, {kind, rows});
      if (StepReader(shared_, shape_).status(steps_, 0) != StepStatus::kOk) {
        throw DieError("a step failed, so its time means nothing");
      }
      // The first operation embeds, and the last is charged with the hand-off.
      seconds.insert(seconds.end(), each.begin() + 1, each.end() - 1);
    }
    std::sort(seconds.begin(), seconds.end());
    return seconds[seconds.size() / 2];
  }

  const Lease lease_ = Lease::permanent();
  std::unique_ptr<Die> die_ = cuda::open_die(lease_, {});
  std::span<std::byte> shared_;
  Ceilings ceilings_;
  RingShape shape_;
  std::uint32_t steps_ = 0;
};

void run(const std::vector<std::string>& arguments) {
  if (arguments.size() == 1) throw std::invalid_argument("give both ROWS and COLUMNS");
  Tensor matrix{.columns = 2048, .rows = 248320};
  if (!arguments.empty()) {
    matrix.rows = std::stoul(arguments[0]);
    matrix.columns = std::stoul(arguments[1]);
  }
  MatrixBench bench;
  for (const QuantInfo& info : kQuantTypes) {
    if (arguments.size() > 2 && std::count(arguments.begin(), arguments.end(), info.name) == 0)
      continue;
    matrix.type = info.type;
    bench.report(matrix);
  }
}

}  // namespace
}  // namespace diemux::kernels

int main(int argc, char** argv) {
  try {
    diemux::kernels::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "matrix_bench: {}\n", error.what());
    return 1;
  }
}
