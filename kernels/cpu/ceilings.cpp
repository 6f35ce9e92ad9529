#include "kernels/cpu/ceilings.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <vector>

#include "kernels/cpu/multiply.h"
#include "kernels/cpu/thread_pool.h"

namespace diemux::kernels::cpu {
namespace {

constexpr std::size_t kTasks = 64;

// `amount` is what one task does.
template <typename Task>
double best_rate(ThreadPool& threads, double amount, const Task& task) {
  double best = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    threads.run(kTasks, task);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, kTasks * amount / taken.count());
  }
  return best;
}

double copy_rate(ThreadPool& threads) {
  constexpr std::size_t kBytes = 1 << 20;
  const std::vector<char> from(kTasks * kBytes, 1);
  std::vector<char> to(from.size());
  return best_rate(threads, 2.0 * kBytes, [&](std::size_t task, std::uint32_t) {
    std::memcpy(&to[task * kBytes], &from[task * kBytes], kBytes);
  });
}

// Of the product that prefill uses, on operands that stay in the cache.
double flop_rate(ThreadPool& threads, const Multiplier& multiplier) {
  constexpr std::size_t kColumns = 512;
  constexpr std::size_t kRows = 64;
  constexpr std::size_t kThreadValues = kRows * kRows + kRowsAtOnce * kColumns;
  const std::vector<float> ones(kRows * kColumns, 1);
  const Matrix matrix{QuantType::kF32, reinterpret_cast<const std::byte*>(ones.data()), kColumns,
                      kRows};
  std::vector<float> memory(threads.size() * kThreadValues);
  return best_rate(threads, 2.0 * kRows * kRows * kColumns, [&](std::size_t, std::uint32_t thread) {
    float* outputs = &memory[thread * kThreadValues];
    multiplier.multiply({matrix, ones.data(), kRows, outputs, kRows}, outputs + kRows * kRows);
  });
}

}  // namespace

Ceilings measure_host(const Options& options) {
  ThreadPool threads(options.threads);
  return {.copy_bytes_per_s = copy_rate(threads),
          .fma_flops_per_s = flop_rate(threads, choose_multiplier(options.allow_avx2))};
}

}  // namespace diemux::kernels::cpu
