#include "kernels/cpu/cpu_die.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "kernels/cpu/ceilings.h"
#include "kernels/cpu/stage.h"
#include "kernels/ops/ring.h"

namespace diemux::kernels::cpu {
namespace {

std::uint32_t pattern_word(std::uint32_t seed, std::size_t index) {
  return checksum_term(seed, static_cast<std::uint32_t>(index), 0);
}

// Whether the embedding table and the head, where the program has them, have that many rows.
bool has_vocabulary(const Program& program, std::uint32_t vocabulary) {
  const auto* embed = std::get_if<Embed>(&program.operations.front());
  const auto* predict = std::get_if<Predict>(&program.operations.back());
  return (embed == nullptr || program.tensors[embed->table].rows == vocabulary) &&
         (predict == nullptr || vocabulary_of(program, *predict) == vocabulary);
}

class CpuDie final : public Die {
 public:
  explicit CpuDie(const Options& options) : options_(options) {}

  DieInfo info(const Lease& lease) override {
    lease.check();
    DieInfo info{.name = fmt::format("CPU ({})", choose_multiplier(options_.allow_avx2).name),
                 .total_bytes = options_.memory_bytes,
                 .allocated_bytes = stage_ ? stage_->allocated_bytes() : 0};
    if (options_.memory_bytes != 0) {
      const std::uint64_t used = info.allocated_bytes + 4 * pattern_.size();
      info.free_bytes = info.total_bytes - std::min(used, info.total_bytes);
    } else {
      info.total_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
      info.free_bytes = available_host_bytes();
    }
    return info;
  }

  void share(const Lease& lease, std::span<std::byte> memory) override {
    lease.check();
    shared_.push_back(memory);
  }

  void load(const Lease& lease, const Program& program, std::byte* ring,
            const RingLayout& layout) override {
    lease.check();
    stage_.reset();
    try {
      validate(program);
    } catch (const std::invalid_argument& error) {
      throw DieError(error.what());
    }
    require_shared(ring, ring_bytes(layout, program), "the ring");
    if (layout.depth == 0 || layout.width != program.buffer_widths[kResidual] ||
        layout.control_bytes != max_control_bytes(program.capacity) ||
        !has_vocabulary(program, layout.vocabulary)) {
      throw DieError("the ring was laid out for another program");
    }
    const std::uint64_t bytes = footprint(program).total();
    if (options_.memory_bytes != 0 && bytes > options_.memory_bytes) {
      throw DieError(fmt::format("out of memory: the program needs {} bytes, and the die has {}",
                                 bytes, options_.memory_bytes));
    }
    stage_.emplace(program, ring, layout, options_);
  }

  void queue_upload(const Lease& lease, const Upload& upload) override {
    lease.check();
    const std::span<std::byte> rows = stage().destination(upload);
    require_shared(upload.data, rows.size(), "an upload");
    std::memcpy(rows.data(), upload.data, rows.size());
  }

  void queue_mark(const Lease& lease, std::uint32_t* mark, std::uint32_t value) override {
    lease.check();
    require_shared(reinterpret_cast<std::byte*>(mark), sizeof *mark, "a mark");
    __atomic_store_n(mark, value, __ATOMIC_RELEASE);
  }

  void queue_step(const Lease& lease, const StepForm& form) override {
    lease.check();
    stage().run_step(form, {});
  }

  void queue_standby(const Lease& lease, const StepForm& form, const StandbyOrder& order) override {
    lease.check();
    stage().stand_by(form, order);
  }

  void queue_renumber(const Lease& lease, std::uint32_t last_step) override {
    lease.check();
    stage().renumber(last_step);
  }

  // The queue is always empty, and failures were thrown when they happened.
  void wait(const Lease& lease) override { lease.check(); }
  void check(const Lease& lease) override { lease.check(); }

  std::vector<double> profile_step(const Lease& lease, const StepForm& form) override {
    lease.check();
    std::vector<double> seconds(stage().operation_count());
    stage().run_step(form, seconds);
    return seconds;
  }

  Ceilings measure_ceilings(const Lease& lease) override {
    lease.check();
    return measure_host(options_);
  }

  void write_pattern(const Lease& lease, std::uint64_t bytes, std::uint32_t seed) override {
    pattern_ = std::vector<std::uint32_t>();
    const std::uint64_t free_bytes = info(lease).free_bytes;
    if (bytes > free_bytes) {
      throw DieError(fmt::format("out of memory: the pattern needs {} bytes, and {} are free",
                                 bytes, free_bytes));
    }
    pattern_.resize(bytes / 4);
    for (std::size_t i = 0; i < pattern_.size(); ++i) pattern_[i] = pattern_word(seed, i);
  }

  std::uint64_t count_pattern_errors(const Lease& lease, std::uint32_t seed) override {
    lease.check();
    std::uint64_t errors = 0;
    for (std::size_t i = 0; i < pattern_.size(); ++i)
      errors += pattern_[i] != pattern_word(seed, i);
    return errors;
  }

 private:
  Stage& stage() {
    if (!stage_) throw DieError("the die has no program");
    return *stage_;
  }

  // A GPU could reach nothing else.
  void require_shared(const std::byte* start, std::size_t bytes, const char* what) const {
    for (const std::span<std::byte> memory : shared_) {
      if (start >= memory.data() && start + bytes <= memory.data() + memory.size()) return;
    }
    throw DieError(fmt::format("{} lies outside the memory shared with the die", what));
  }

  Options options_;
  std::vector<std::span<std::byte>> shared_;
  std::optional<Stage> stage_;
  std::vector<std::uint32_t> pattern_;
};

}  // namespace

std::unique_ptr<Die> open_die(const Options& options) {
  return std::make_unique<CpuDie>(options);
}

}  // namespace diemux::kernels::cpu
