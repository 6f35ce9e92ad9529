// One user's decode on 1, 2, 4 and 8 ranks that run at the same time, each on a slice of one GPU,
// and exchange through host memory. It fails if their predictions differ.
// Usage: slice_bench MODEL [cpu]     With `cpu`, a rank is a host thread, which tries out the rest.

#include <fmt/core.h>
#include <sys/mman.h>

#include <barrier>
#include <chrono>
#include <cstring>
#include <future>
#include <string>
#include <vector>

#include "kernels/cpu/cpu_die.h"
#include "kernels/cuda/cuda_die.h"
#include "kernels/ops/ring.h"
#include "model/arch/model.h"
#include "tests/kernels/bench/green_contexts.h"

namespace diemux::kernels {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::uint32_t kWarmUpSteps = 4;
constexpr std::uint32_t kTimedSteps = 128;
constexpr std::uint32_t kSteps = kWarmUpSteps + kTimedSteps;
static_assert(kSteps <= kPageTokens);

class SliceBench {
 public:
  SliceBench(const std::string& path, bool is_on_cpu) : model_(path), is_on_cpu_(is_on_cpu) {
    const std::size_t bytes = ring_bytes(shape_for(kMaxRanks)) + kMaxRanks * kMaxUploadBytes;
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    shared_ = {static_cast<std::byte*>(memory), bytes};
  }

  // A context belongs to its thread, so each rank keeps one through all of its runs.
  void run() {
    std::vector<std::future<void>> threads;
    for (std::uint32_t rank = 0; rank < kMaxRanks; ++rank) {
      threads.push_back(std::async(std::launch::async, [this, rank] {
        try {
          play(rank);
        } catch (...) {
          has_failed_ = true;
          everyone_.arrive_and_drop();
          throw;
        }
      }));
    }
    for (std::future<void>& thread : threads) thread.get();
  }

 private:
  RingShape shape_for(std::uint32_t ranks) const {
    const arch::Facts& facts = model_.facts();
    return {.capacity = {.kv_pages = 1,
                         .states = facts.has_states() ? 1U : 0U,
                         .context = kPageTokens,
                         .step_rows = kMaxSpans,
                         .step_outputs = kMaxSpans},
            .width = facts.width,
            .vocabulary = facts.vocabulary,
            .depth = kSteps,
            .ranks = ranks};
  }

  // False once any rank has failed.
  bool meet() {
    everyone_.arrive_and_wait();
    return !has_failed_;
  }

  void play(std::uint32_t rank) {
    const std::unique_ptr<Die> die =
        is_on_cpu_ ? cpu::open_die({.threads = 1})
                   : cuda::open_die(lease_, {.multiprocessors = kSliceMultiprocessors});
    die->share(lease_, shared_);
    for (std::uint32_t ranks = 1; ranks <= kMaxRanks && meet(); ranks *= 2) {
      const RingShape shape = shape_for(ranks);
      if (rank == 0) write_steps(shape);
      if (rank < ranks) load(*die, shape, rank);
      Clock::time_point start;
      for (const std::uint32_t count : {kWarmUpSteps, kTimedSteps}) {
        if (!meet()) return;
        start = Clock::now();
        for (std::uint32_t step = 0; step < count && rank < ranks; ++step) {
          die->queue_step(lease_, {RowKind::kDecode, 1});
        }
        if (rank < ranks) die->wait(lease_);
      }
      if (meet() && rank == 0) report(shape, Clock::now() - start);
    }
  }

  // The first steps ask for logprobs, in which any other bit would show.
  void write_steps(const RingShape& shape) {
    std::memset(shared_.data(), 0, ring_bytes(shape));
    const std::uint16_t page = 0;
    for (std::uint32_t position = 0; position < kSteps; ++position) {
      const std::uint32_t token = position % shape.vocabulary;
      const SpanInput span{.tokens = {&token, 1},
                           .position = position,
                           .pages = {&page, 1},
                           .output_count = 1,
                           .sampling = {.wants_logprob = position < kWarmUpSteps}};
      StepWriter(shared_, shape).write(position + 1, RowKind::kDecode, {&span, 1});
    }
  }

  void load(Die& die, const RingShape& shape, std::uint32_t rank) const {
    const arch::Stage stage =
        model_.stage({0, model_.facts().layers}, 0, 1, shape.capacity)
            .for_rank({.ranks = shape.ranks, .output_cut = OutputCut::kBySlices}, rank);
    die.load(lease_, stage.program, shared_.data(), ring_layout(shape));
    const auto staging = shared_.last((rank + 1) * kMaxUploadBytes).first(kMaxUploadBytes);
    for (TensorId id = 0; id < std::ssize(stage.program.tensors); ++id) {
      const Tensor& tensor = stage.program.tensors[id];
      const std::uint64_t bytes = row_bytes(tensor.type, tensor.columns);
      const std::uint32_t most = kMaxUploadBytes / bytes / kTileRows * kTileRows;
      for (std::uint32_t row = 0; row < tensor.rows * tensor.experts; row += most) {
        const std::uint32_t count = std::min(most, tensor.rows * tensor.experts - row);
        stage.read_rows(id, row, count, staging.first(count * bytes));
        die.queue_upload(lease_, {id, row, count, staging.data()});
        die.wait(lease_);
      }
    }
  }

  void report(const RingShape& shape, std::chrono::duration<double> elapsed) {
    const StepReader reader(shared_, shape);
    std::vector<std::pair<std::uint32_t, float>> drawn;
    for (std::uint32_t step = 1; step <= kSteps; ++step) {
      const auto predictions = reader.predictions(step);
      if (reader.status(step, shape.ranks - 1) != StepStatus::kOk || !predictions ||
          predictions->front().status != PredictionStatus::kOk) {
        throw DieError(fmt::format("step {} failed on {} ranks", step, shape.ranks));
      }
      drawn.emplace_back(predictions->front().chosen.token, predictions->front().chosen.logprob);
    }
    const double rate = kTimedSteps / elapsed.count();
    if (shape.ranks == 1) std::tie(lone_rate_, lone_drawn_) = std::pair(rate, drawn);
    if (drawn != lone_drawn_) throw DieError(fmt::format("{} ranks draw otherwise", shape.ranks));
    fmt::print("ranks {}: {:.1f} tokens/s, {:.2f} times one's\n", shape.ranks, rate,
               rate / lone_rate_);
  }

  const Lease lease_ = Lease::permanent();
  arch::Model model_;
  bool is_on_cpu_;
  std::span<std::byte> shared_;
  std::barrier<> everyone_{kMaxRanks};
  std::atomic<bool> has_failed_ = false;
  double lone_rate_ = 0;
  std::vector<std::pair<std::uint32_t, float>> lone_drawn_;
};

}  // namespace
}  // namespace diemux::kernels

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    const bool is_on_cpu = arguments.size() == 2 && arguments[1] == "cpu";
    if (arguments.size() != 1 && !is_on_cpu) {
      throw std::invalid_argument("usage: slice_bench MODEL [cpu]");
    }
    diemux::kernels::prepare_driver_for_slices();
    diemux::kernels::SliceBench(arguments[0], is_on_cpu).run();
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "slice_bench: {}\n", error.what());
    return 1;
  }
}
