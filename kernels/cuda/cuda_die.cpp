#include "kernels/cuda/cuda_die.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "kernels/cuda/inboxes.h"
#include "kernels/cuda/packing.h"
#include "kernels/cuda/probes.h"
#include "kernels/cuda/step_graph.h"
#include "kernels/cuda/vram.h"
#include "kernels/ops/ring.h"
#include "kernels/ops/rounding.h"

namespace diemux::kernels::cuda {
namespace {

class CudaDie final : public Die {
 public:
  CudaDie(const Lease& lease, const Options& options)
      : options_(options), context_(lease, options) {}

  DieInfo info(const Lease& lease) override {
    DieInfo info = context_.info(lease);
    info.allocated_bytes = vram_.allocated_bytes();
    return info;
  }

  void share(const Lease& lease, std::span<std::byte> memory) override {
    context_.share(lease, memory);
  }

  void load(const Lease& lease, const Program& program, std::byte* ring,
            const RingLayout& layout) override {
    validate(program);
    context_.synchronize(lease);
    for (; !graphs_.empty(); graphs_.pop_back()) graphs_.back().destroy(lease);
    program_ = program;
    vram_.allocate(lease, context_, program_, options_.guards);

    ring_ = {
        device_pointer<std::uint8_t>(context_.device_address(ring, ring_bytes(layout, program))),
        layout};
    const LoadedProgram loaded = loaded_program(lease);
    const std::vector<Pool> table = pools(loaded);
    if (!table.empty()) {
      context_.driver.cuMemcpyHtoDAsync(lease, vram_.addresses().scratch[kPoolTable], table.data(),
                                        table.size() * sizeof(Pool), context_.stream);
    }
    for (const Bucket bucket : buckets(program_)) {
      graphs_.emplace_back(lease, context_, loaded, bucket);
    }
    await_kernel_ = context_.resolve(lease, await_, await_argument_);
    context_.synchronize(lease);
  }

  InboxHandle open_inbox(const Lease& lease) override { return inboxes_.open(lease, context_); }

  void link_peer(const Lease& lease, const InboxHandle& inbox) override {
    if (program_.rank.has_peer == 0) throw DieError("the die's program has no peer");
    inboxes_.link(lease, context_, inbox, vram_.addresses().scratch[kExchange]);
  }

  // A matrix is repacked on the die, so that the host only reads it.
  void queue_upload(const Lease& lease, const Upload& upload) override {
    const std::uint64_t bytes = upload_bytes(program_, upload);
    const Tensor& tensor = program_.tensors[upload.tensor];
    const CUdeviceptr target = vram_.addresses().tensors[upload.tensor];
    const bool is_matrix = tensor.use == TensorUse::kMatrix;
    const CUdeviceptr landing = is_matrix ? vram_.addresses().scratch[kWork] : target;
    context_.device_address(upload.data, bytes);  // Only from shared memory is the copy queued.
    context_.driver.cuMemcpyHtoDAsync(lease, landing, upload.data, bytes, context_.stream);
    if (!is_matrix) return;
    const RepackArgs args{
        device_pointer<std::uint8_t>(landing),
        device_pointer<std::uint8_t>(target + upload.first_row / kTileRows * tile_bytes(tensor)),
        static_cast<std::uint32_t>(row_bytes(tensor.type, tensor.columns)),
        tensor.columns / kUnitWeights, upload.row_count};
    context_.run(lease, {weight_kernel("repack", tensor.type),
                         {divide_up(args.units, kBlockWarps), divide_up(args.rows, kTileRows)},
                         kBlockThreads,
                         args});
  }

  void queue_mark(const Lease& lease, std::uint32_t* mark, std::uint32_t value) override {
    queue_store(lease, context_.device_address(mark, sizeof *mark), value);
  }

  void queue_step(const Lease& lease, const StepForm& form) override {
    launch(lease, models_graph(form));
    queue_drafter(lease, form);
  }

  void queue_standby(const Lease& lease, const StepForm& form, const StandbyOrder& order) override {
    const StepGraph& graph = form.row_count == 1 && !form.has_runs
                                 ? graph_for(Phase::kLoneRowOnStandby, form.kind, 1)
                                 : models_graph(form);
    const AwaitArgs args{
        ring_,
        device_pointer<StepState>(vram_.addresses().scratch[kStep]),
        &standby_words(reinterpret_cast<std::byte*>(ring_.base), ring_.layout, program_.die()),
        program_.first_die(),
        order.id,
        std::min(order.patience_ms, kMaxStandbyPatienceMs) * 1'000'000};
    std::memcpy(await_.argument, &args, sizeof args);
    for (std::uint32_t i = 0; i < order.steps; ++i) {
      context_.run(lease, await_kernel_);
      launch(lease, graph);
      queue_drafter(lease, form);
    }
  }

  void queue_renumber(const Lease& lease, std::uint32_t last_step) override {
    if (graphs_.empty()) throw DieError("the die has no program");
    queue_store(lease, vram_.addresses().scratch[kStep] + offsetof(StepState, number), last_step);
  }

  void wait(const Lease& lease) override {
    context_.synchronize(lease);
    vram_.check_guards(lease, context_);
  }

  void check(const Lease& lease) override {
    const CUresult result = context_.driver.cuStreamQuery.attempt(lease, context_.stream);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) {
      context_.driver.fail("the die's queued work", result);
    }
  }

  std::vector<double> profile_step(const Lease& lease, const StepForm& form) override {
    std::vector<double> seconds = models_graph(form).profile(lease, loaded_program(lease));
    queue_drafter(lease, form);
    context_.synchronize(lease);
    return seconds;
  }

  Ceilings measure_ceilings(const Lease& lease) override {
    return cuda::measure_ceilings(lease, context_);
  }

  void write_pattern(const Lease& lease, std::uint64_t bytes, std::uint32_t seed) override {
    pattern_.write(lease, context_, bytes, seed);
  }

  std::uint64_t count_pattern_errors(const Lease& lease, std::uint32_t seed) override {
    return pattern_.count_errors(lease, context_, seed);
  }

 private:
  LoadedProgram loaded_program(const Lease& lease) {
    return {
        program_,
        vram_.addresses(),
        ring_,
        context_.multiprocessors(),
        context_.cache_bytes(),
        [this, &lease](const Launch& launch) { return context_.resident_blocks(lease, launch); }};
  }

  void queue_store(const Lease& lease, CUdeviceptr place, std::uint32_t value) {
    const MarkArgs args{device_pointer<std::uint32_t>(place), value};
    context_.run(lease, {{"step", "write_mark"}, {}, kWarpLanes, args});
  }

  void launch(const Lease& lease, const StepGraph& graph) const {
    options_.graphs ? graph.launch(lease) : graph.launch_one_by_one(lease);
  }

  void queue_drafter(const Lease& lease, const StepForm& form) {
    if (!program_.has_drafter()) return;
    if (form.follows) launch(lease, graph_for(Phase::kFollow, form.kind, form.row_count));
    for (std::uint32_t pass = 0; pass < form.draft_passes; ++pass) {
      launch(lease, graph_for(Phase::kPass, RowKind::kDecode, form.span_count));
    }
    launch(lease, graph_for(Phase::kSend, RowKind::kDecode, 1));
  }

  StepGraph& models_graph(const StepForm& form) {
    return graph_for(form.has_runs ? Phase::kModelWithRuns : Phase::kModel, form.kind,
                     form.row_count);
  }

  StepGraph& graph_for(Phase phase, RowKind kind, std::uint32_t row_count) {
    for (StepGraph& graph : graphs_) {
      if (graph.bucket().phase == phase && graph.serves(kind, row_count)) return graph;
    }
    throw DieError(fmt::format("no loaded program takes a step of {} rows", row_count));
  }

  Options options_;
  Context context_;
  Program program_;
  Vram vram_;
  Inboxes inboxes_;
  HostRing ring_{};
  std::vector<StepGraph> graphs_;
  // Resolved beforehand, since that allocates.
  Launch await_{{"step", "await_step"}, {}, kWarpLanes, AwaitArgs{}};
  void* await_argument_ = nullptr;
  CUDA_KERNEL_NODE_PARAMS await_kernel_{};
  Pattern pattern_;
};

}  // namespace

std::unique_ptr<Die> open_die(const Lease& lease, const Options& options) {
  return std::make_unique<CudaDie>(lease, options);
}

}  // namespace diemux::kernels::cuda
