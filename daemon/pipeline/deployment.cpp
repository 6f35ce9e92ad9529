#include "daemon/pipeline/deployment.h"

#include <fmt/core.h>

#include <algorithm>

#include "kernels/ops/costs.h"

namespace diemux::pipeline {
namespace {

using protocol::Duration;

// A die that is slower than this has hung: a tenth of a K80, or a fraction of one old core.
constexpr kernels::DieSpeeds kSlowestGpu{15e9, 150e9, 40e6};
constexpr kernels::DieSpeeds kSlowestCpu{50e6, 200e6, 40e6};

void check_file(const arch::Model& model) {
  for (const gguf::File* file : {&model.file(), model.drafter_file().get()}) {
    if (file == nullptr || !file->has_changed()) continue;
    throw FileChanged(fmt::format("{} has been written to since it was opened", file->path()));
  }
}

std::vector<arch::Stage> stages_of(const arch::Model& model, const split::Plan& plan) {
  check_file(model);
  std::vector<arch::Stage> stages;
  for (std::uint32_t i = 0; i < plan.placements.size(); ++i) {
    stages.push_back(split::stage_of(model, plan, i));
  }
  return stages;
}

kernels::RingShape shape_of(const arch::Model& model, const split::Plan& plan,
                            const PipelineOptions& options) {
  const std::uint32_t stage_count = plan.stage_count();
  return {.capacity = plan.capacity,
          .stage_count = stage_count,
          .width = model.facts().width,
          .vocabulary = model.facts().vocabulary,
          .depth = std::min(options.depth == 0 ? stage_count + 1 : options.depth, kMaxDepth),
          .has_logits = options.has_logits,
          .ranks = plan.division.ranks};
}

// For the largest step of each kind, at the end of the context.
std::array<Duration, 2> step_patience(const rig::RigInfo& rig, const kernels::Program& program) {
  const kernels::Capacity& capacity = program.capacity;
  const kernels::Span prefill{.row_count = capacity.step_rows,
                              .position = capacity.context,
                              .output_count = capacity.step_outputs};
  std::array<kernels::Span, kernels::kMaxSpans> decode{};
  decode.fill({.row_count = 1, .position = capacity.context, .output_count = 1});
  const auto patience = [&](std::span<const kernels::Span> spans) {
    const kernels::DieSpeeds& slowest =
        rig.backend == rig::Backend::kCpu ? kSlowestCpu : kSlowestGpu;
    double seconds = kernels::step_seconds_at(slowest, program, spans);
    if (program.has_drafter()) {
      const kernels::Program drafter = kernels::drafter_of(program);
      seconds += kernels::step_seconds_at(slowest, drafter, spans) +
                 kernels::kMaxDrafts * kernels::step_seconds_at(slowest, drafter, decode);
    }
    return rig.die_timeout + protocol::from_seconds(seconds);
  };
  static_assert(static_cast<int>(kernels::RowKind::kPrefill) == 0);
  return {patience({&prefill, 1}), patience(decode)};
}

}  // namespace

Deployment::Deployment(rig::Rig& rig, const arch::Model& model, const split::Plan& plan,
                       const PipelineOptions& options, std::unique_ptr<rig::Group> kept)
    : model_(model),
      plan_(plan),
      options_(options),
      stages_(stages_of(model, plan)),
      shape_(shape_of(model, plan, options)),
      layout_(kernels::ring_layout(shape_)),
      is_untouched_(!kept),
      group_(kept ? std::move(kept)
                  : std::make_unique<rig::Group>(
                        rig, plan.die_ids(),
                        kernels::ring_bytes(shape_) + staging_bytes(stages_) + kManifestBytes,
                        plan.is_guest())),
      manifest_(Manifest::of(*group_)) {
  const Duration timeout = rig.info().die_timeout;
  for (std::uint32_t die = 0; die < stages_.size(); ++die) {
    kernels::Rank& rank = stages_[die].program.rank;
    const kernels::Program& slowest = stages_[die - rank.index + rank.count - 1].program;
    std::array<Duration, 2>& patience = patience_.emplace_back(step_patience(rig.info(), slowest));
    for (std::size_t kind = 0; rank.count > 1 && kind < patience.size(); ++kind) {
      // A rank gives up on one that hangs, and says so, before it would count as hung itself.
      rank.patience_ms.at(kind) = static_cast<std::uint32_t>(
          std::min(1e3 * protocol::seconds(patience.at(kind) - timeout / 2), 1e9));
      patience.at(kind) += patience.at(kind) - timeout;
    }
  }
}

Deployment::~Deployment() {
  call_off_steps(group_->memory(), shape_);
}

void Deployment::load(std::span<const std::uint32_t> dies, const OnLoadProgress& on_progress) {
  const protocol::Time start = protocol::Clock::now();
  const bool is_first_load = std::exchange(is_untouched_, false);
  std::vector<std::uint32_t> empty;
  std::uint64_t bytes = 0;
  for (std::uint32_t die = 0; die < stages_.size(); ++die) {
    if (manifest_.is_loaded[die]) continue;
    empty.push_back(die);
    bytes += weight_bytes(stages_[die]);
  }
  if (!empty.empty()) check_file(model_);
  const std::function<void()> poll = [&] {
    if (on_progress) on_progress(0, bytes);
  };

  if (!is_first_load) {
    call_off_steps(group_->memory(), shape_);
    for (std::uint32_t die = 0; die < stages_.size(); ++die) {
      if (manifest_.is_loaded[die]) settle(die, poll);
    }
    pass_old_step_numbers();
    for (const std::uint32_t die : empty) group_->replace(die, dies[die]);
  }
  allocate(empty, poll);
  upload(empty, on_progress);
  if (plan_.division.has_peers && !empty.empty()) link_peers();
  for (std::uint32_t die = 0; die < stages_.size() && !is_first_load; ++die) {
    (*group_)[die].call(worker::call::Renumber{manifest_.last_step});
  }

  for (const std::uint32_t die : empty) manifest_.is_loaded[die] = true;
  if (!manifest_.is_described && !options_.name.empty()) {
    manifest_.describe(options_.name, model_.fingerprint(), plan_);
  }
  if (rig::Trace* trace = group_->rig().trace()) {
    trace->add({}, "load", start, protocol::Clock::now(), {{"bytes", bytes}});
  }
}

void Deployment::retire(std::uint32_t die) {
  is_untouched_ = false;
  manifest_.is_loaded[die] = false;
  call_off_steps(group_->memory(), shape_);
  group_->retire(die);
}

// A new worker has a new inbox, and one that was kept has been writing to the old one.
void Deployment::link_peers() {
  for (std::uint32_t die = 0; die < stages_.size(); die += 2) {
    const kernels::InboxHandle first = (*group_)[die].open_inbox();
    (*group_)[die].link_peer((*group_)[die + 1].open_inbox());
    (*group_)[die + 1].link_peer(first);
  }
}

// Waits until the die has finished the steps that it was given.
void Deployment::settle(std::uint32_t die, const std::function<void()>& poll) {
  rig::Member& member = (*group_)[die];
  const worker::CallQueue& queue = member.queue();
  const kernels::StepReader reader(group_->memory(), shape_);
  std::uint32_t backlog = queue.sent - queue.made;
  for (std::uint32_t number = reader.newest_step();
       backlog < shape_.depth && number > last_step() && !reader.status(number, die); --number) {
    ++backlog;
  }
  const Duration timeout = group_->rig().info().die_timeout;
  member.patience = timeout + backlog * (std::ranges::max(patience_[die]) - timeout);
  const std::uint32_t call = member.post(worker::call::Wait{}, true);
  member.visit();
  member.await(call, poll);
}

// The ring still holds old steps, with good checksums. None may be taken for a new one.
void Deployment::pass_old_step_numbers() {
  const std::uint32_t newest = kernels::StepReader(group_->memory(), shape_).newest_step();
  manifest_.last_step = std::max(last_step(), newest) + shape_.depth;
}

void Deployment::allocate(std::span<const std::uint32_t> stages,
                          const std::function<void()>& poll) {
  rig::Group& group = *group_;
  const rig::RigInfo& rig = group.rig().info();
  group.open(stages, {.graphs = options_.graphs}, poll);

  for (const std::uint32_t i : stages) {
    // Allocating and clearing a die's memory, and building its graphs.
    group[i].patience = rig.die_timeout + std::chrono::minutes(2);
    group[i].post_load(stages_[i].program, group.memory().data(), layout_);
  }
  for (const std::uint32_t i : stages) {
    rig::Member& member = group[i];
    member.await(member.queue().sent, poll);
    member.patience = rig.die_timeout + std::chrono::seconds(10);
    const kernels::DieInfo info = member.info();
    member.confirm_identity(info);
    const std::uint64_t planned = plan_.placements[i].footprint.total();
    if (info.allocated_bytes > planned) {
      group.fail(fmt::format("{}it allocated {} bytes where {} were planned; please report this",
                             member.label(), info.allocated_bytes, planned));
    }
    manifest_.allocated_bytes[i] = info.allocated_bytes;
  }
}

void Deployment::upload(std::span<const std::uint32_t> stages, const OnLoadProgress& on_progress) {
  if (stages.empty() || group_->rig().info().backend == rig::Backend::kTimed) return;
  try {
    upload_weights(*group_, stages_, stages, group_->memory().subspan(kernels::ring_bytes(shape_)),
                   on_progress);
  } catch (const gguf::Error&) {
    check_file(model_);
    throw;
  }
  check_file(model_);
}

}  // namespace diemux::pipeline
