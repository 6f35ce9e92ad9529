#include "daemon/bench/measure.h"

#include <algorithm>
#include <array>

#include "daemon/bench/usage.h"
#include "daemon/worker/allocations.h"

namespace diemux::bench {
namespace {

using kernels::RowKind;
using pipeline::DieCounters;

constexpr std::uint32_t kWarmUpTokens = 4;
constexpr std::uint32_t kProfileRuns = 3;

struct StepShape {
  std::array<kernels::Span, kernels::kMaxSpans> spans{};
  std::size_t count = 0;

  explicit StepShape(std::span<const kernels::SpanInput> inputs) {
    for (const kernels::SpanInput& input : inputs) {
      spans[count++] = {.row_count = static_cast<std::uint32_t>(input.tokens.size()),
                        .position = input.position,
                        .output_count = input.output_count};
    }
  }

  kernels::Work work(const kernels::Program& program, const kernels::Operation& operation) const {
    return kernels::operation_work(program, operation, {spans.data(), count});
  }
};

Point first_tokens(Point point, std::uint32_t decode_tokens, std::uint32_t chunk) {
  point.tokens = std::min(point.tokens, point.kind == RowKind::kDecode ? decode_tokens : chunk);
  return point;
}

kernels::Work work_per_token(const pipeline::DiePipeline& pipeline, const Point& point,
                             const std::vector<StepShape>& steps) {
  kernels::Work work;
  for (std::uint32_t stage = 0; stage < pipeline.shape().die_count(); ++stage) {
    const kernels::Program& program = pipeline.stage(stage).program;
    for (const StepShape& step : steps) {
      for (const kernels::Operation& operation : program.operations) {
        work += step.work(program, operation);
      }
    }
  }
  const double tokens = static_cast<double>(point.tokens) * point.users;
  return {work.weight_bytes / tokens, work.state_bytes / tokens, work.flops / tokens};
}

void add_die_costs(Costs& costs, const std::vector<DieCounters>& before,
                   const std::vector<DieCounters>& after) {
  const auto most = [&](std::uint64_t DieCounters::*counter) {
    std::uint64_t highest = 0;
    for (std::size_t i = 0; i < after.size(); ++i) {
      highest = std::max(highest, after[i].*counter - before[i].*counter);
    }
    return highest;
  };
  costs.die_swaps += most(&DieCounters::swaps);
  costs.die_launches += most(&DieCounters::launches);
  costs.die_link_bytes += most(&DieCounters::link_bytes);
  for (std::size_t i = 0; i < after.size(); ++i) {
    costs.allocations += after[i].worker_allocations - before[i].worker_allocations;
    costs.busy_seconds += (after[i].busy_seconds - before[i].busy_seconds) / after.size();
  }
}

void add_profile(std::vector<StageProfile>& stages, const arch::Stage& stage,
                 const std::vector<double>& seconds, const StepShape& step) {
  for (std::size_t i = 0; i < stage.labels.size(); ++i) {
    const auto same = [&](const StageProfile& known) { return known.label == stage.labels[i]; };
    auto found = std::find_if(stages.begin(), stages.end(), same);
    if (found == stages.end()) found = stages.insert(found, {.label = stage.labels[i]});
    ++found->operations;
    found->seconds += seconds.at(i);
    found->work += step.work(stage.program, stage.program.operations[i]);
  }
}

}  // namespace

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values.at(values.size() / 2) + values.at((values.size() - 1) / 2)) / 2;
}

void Meter::warm_up(Row& row) {
  workload_.rewind();
  row.logits_hash = workload_.run(first_tokens(row.point, kWarmUpTokens, workload_.chunk()), true);
}

// A swap made ahead of a step would otherwise fall on either side of the count by chance.
std::vector<DieCounters> Meter::settled_counters() {
  pipeline_.group()[0].check();
  return pipeline_.counters();
}

void Meter::time(Row& row) {
  const std::uint32_t chunk = workload_.chunk();
  const Point& point = row.point;
  // Sized, and so touched, beforehand.
  const std::uint32_t stages = pipeline_.shape().stage_count;
  std::vector<StepShape> steps(point.kind == RowKind::kPrefill
                                   ? point.tokens / chunk + 1
                                   : point.tokens * batch_count(point.users, stages),
                               StepShape({}));
  steps.clear();
  const Workload::OnStep note = [&steps](auto spans) { steps.emplace_back(spans); };
  workload_.rewind();

  const std::vector<DieCounters> before = settled_counters();
  const std::vector<pid_t> others = other_processes(before);
  const std::uint64_t other_faults = page_faults_of(others);
  const std::uint64_t own_faults = own_page_faults();
  const std::uint64_t allocations = worker::allocation_count();
  const pipeline::Time start = pipeline_.now();
  const std::uint64_t hash = workload_.run(point, point.kind == RowKind::kPrefill, note);
  const pipeline::Time end = pipeline_.now();
  row.costs.allocations += worker::allocation_count() - allocations;
  row.costs.page_faults += own_page_faults() - own_faults;
  row.costs.page_faults += page_faults_of(others) - other_faults;
  add_die_costs(row.costs, before, settled_counters());

  const double seconds = protocol::seconds(end - start);
  row.costs.steps += steps.size();
  row.costs.seconds += seconds;
  row.tokens_per_s.push_back(point.tokens * point.users / seconds);
  row.work_per_token = work_per_token(pipeline_, point, steps);
  if (point.kind == RowKind::kPrefill) row.logits_hash = hash;
  if (rig::Trace* trace = pipeline_.group().rig().trace()) {
    trace->add({}, point.kind == RowKind::kPrefill ? "timed prefill" : "timed decode", start, end,
               {{"depth", point.depth}, {"users", point.users}, {"tokens", point.tokens}});
  }
}

void Meter::profile(Row& row) {
  const bool was_profiling = std::exchange(pipeline_.profiling, true);
  std::array<std::vector<StageProfile>, kProfileRuns> runs;
  for (std::vector<StageProfile>& run : runs) {
    workload_.rewind();
    // A profiled step has passed every die when submit() returns.
    workload_.run(first_tokens(row.point, 1, workload_.chunk()), false, [&](auto spans) {
      if (!run.empty()) return;
      const std::uint32_t ranks = pipeline_.shape().ranks;
      for (std::uint32_t last = ranks - 1; last < pipeline_.shape().die_count(); last += ranks) {
        add_profile(run, pipeline_.stage(last), pipeline_.profile(last), StepShape(spans));
      }
    });
  }
  pipeline_.profiling = was_profiling;
  row.stages = runs[0];
  for (std::size_t i = 0; i < row.stages.size(); ++i) {
    std::vector<double> seconds;
    for (const std::vector<StageProfile>& run : runs) seconds.push_back(run[i].seconds);
    row.stages[i].seconds = median(seconds);
  }
}

}  // namespace diemux::bench
