#include "kernels/cpu/memory.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>

#include "kernels/cpu/cpu_die.h"
#include "kernels/cpu/operations.h"
#include "kernels/ops/ring.h"

namespace diemux::kernels::cpu {

Layout lay_out(const Program& program) {
  const Capacity& capacity = program.capacity;
  Layout layout;
  Footprint& footprint = layout.footprint;
  const auto place = [&footprint](std::uint64_t& account, std::uint64_t bytes) {
    const std::uint64_t start = footprint.total();
    account += Scratch::padded(bytes);
    return start;
  };

  std::uint64_t widest = kMaxHeadSize;
  for (const Tensor& tensor : program.tensors) {
    const std::uint64_t rows = std::uint64_t{tensor.rows} * tensor.experts;
    layout.tensors.push_back(
        place(footprint.weight_bytes, rows * row_bytes(tensor.type, tensor.columns)));
    if (tensor.use == TensorUse::kMatrix) widest = std::max<std::uint64_t>(widest, tensor.columns);
  }
  for (const std::uint32_t width : program.buffer_widths) {
    layout.buffers.push_back(
        place(footprint.scratch_bytes, sizeof(float) * width * capacity.step_rows));
  }

  std::uint64_t scratch_bytes = 0;
  std::uint64_t thread_bytes = sizeof(float) * kRowsAtOnce * widest;
  const auto place_operations = [&](const Program& owner) {
    for (const Operation& operation : owner.operations) {
      const Needs wanted = std::visit([&](const auto& op) { return needs(op, owner); }, operation);
      layout.pools.push_back({place(footprint.kv_bytes, wanted.page_bytes * capacity.kv_pages),
                              wanted.page_bytes, wanted.state_bytes});
      place(footprint.state_bytes, wanted.state_bytes * capacity.states);
      scratch_bytes = std::max(scratch_bytes, wanted.scratch_bytes);
      thread_bytes = std::max(thread_bytes, wanted.thread_scratch_bytes);
    }
  };
  place_operations(program);
  if (program.has_drafter()) place_operations(drafter_of(program));
  layout.control = place(footprint.scratch_bytes, max_control_bytes(capacity));
  layout.predictions =
      place(footprint.scratch_bytes, sizeof(Prediction) * (capacity.step_outputs + kMaxDrafts));
  layout.scratch = place(footprint.scratch_bytes, scratch_bytes);
  layout.thread_scratch_bytes = Scratch::padded(thread_bytes);
  layout.thread_scratch = place(footprint.scratch_bytes, kMaxThreads * layout.thread_scratch_bytes);
  return layout;
}

Layout drafters_view(const Program& program, Layout layout) {
  std::swap(layout.buffers[kResidual], layout.buffers[program.drafter.residual]);
  layout.pools.erase(layout.pools.begin(), layout.pools.begin() + std::ssize(program.operations));
  return layout;
}

Footprint footprint(const Program& program) {
  return lay_out(program).footprint;
}

Mapping::Mapping(std::uint64_t bytes) : size_(bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    throw DieError(fmt::format(
        "the host cannot give a CPU die {} bytes; use a smaller model or a shorter context",
        bytes));
  }
  madvise(data, bytes, MADV_DONTDUMP);  // Weights and users' text have no place in a core file.
  data_ = static_cast<std::byte*>(data);
}

Mapping::~Mapping() {
  munmap(data_, size_);
}

}  // namespace diemux::kernels::cpu
