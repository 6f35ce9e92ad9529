#include "daemon/bench/bench.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>

#include "daemon/bench/usage.h"
#include "daemon/launch/speculation_options.h"

namespace diemux::bench {
namespace {

using kernels::RowKind;
using launch::OptionError;
using protocol::Clock;

constexpr std::uint32_t kMostTokens = 1 << 20;

std::uint32_t largest(const std::vector<std::uint32_t>& values) {
  return *std::max_element(values.begin(), values.end());
}

class Bench {
 public:
  Bench(launch::Session& session, const Options& options)
      : rig_(session.rig()), options_(options), model_(session.open_model(options.model.model)) {
    model_.require_generation();
    results_ = {.model = options.model.model, .facts = model_.facts(), .rig = rig_.info()};
    const Settings base{.chunk = options.chunk,
                        .overlap = rig_.info().overlap,
                        .standby = rig_.info().standby,
                        .kv = options.model.kv};
    variants_ = variants_of(base, options.ab);
    for (const Settings& variant : variants_) {
      if (variant.overlap && !rig_.info().overlap_proven) {
        throw std::runtime_error("overlap is unproven on this rig; run `diemux swap-test` first");
      }
      if (variant.standby && !rig_.info().standby_proven) {
        throw std::runtime_error("standby is unproven on this rig; run `diemux swap-test` first");
      }
    }
  }

  Results run() {
    std::vector<std::optional<std::uint32_t>> counts(options_.die_counts.begin(),
                                                     options_.die_counts.end());
    if (counts.empty()) counts.push_back(options_.model.dies);
    // Refuse what does not fit before any time is spent.
    for (const auto& count : counts) {
      for (const Settings& variant : variants_) plan_for(count, variant);
    }
    for (const auto& count : counts) {
      if (share_a_load(variants_.front(), variants_.back())) {
        measure_load(count, variants_, options_.repeat);
        continue;
      }
      // In the order a, b, b, a, a steady drift favours neither.
      for (const Settings& variant : variants_) {
        measure_load(count, {variant}, (options_.repeat + 1) / 2);
      }
      for (auto last = variants_.rbegin(); last != variants_.rend(); ++last) {
        if (options_.repeat > 1) measure_load(count, {*last}, options_.repeat / 2);
      }
    }
    return std::move(results_);
  }

 private:
  split::Plan plan_for(std::optional<std::uint32_t> dies, const Settings& settings) const {
    launch::ModelOptions choices = options_.model;
    choices.dies = dies;
    choices.kv = settings.kv;
    rig::RigInfo rig = rig_.info();
    rig.overlap = std::ranges::all_of(variants_, &Settings::overlap);
    split::PlanRequest request = launch::plan_request(rig, choices);
    const std::uint32_t tokens =
        largest(options_.depths) + std::max(options_.prompt, options_.generate);
    request.context = request.context.value_or(tokens);
    if (tokens > request.context) {
      throw OptionError(fmt::format("{} tokens do not fit --ctx {}", tokens, *request.context));
    }
    request.sequences = largest(options_.users);
    request.snapshots = 1;
    request.step_rows = std::min(std::max(variants_.front().chunk, variants_.back().chunk), tokens);

    split::Plan plan = split::choose_plan(model_, request);
    const kernels::Capacity& got = plan.capacity;
    const std::uint32_t pages = (got.context + kernels::kPageTokens - 1) / kernels::kPageTokens;
    if (got.step_rows < request.step_rows ||
        (got.kv_pages > 0 && got.kv_pages < request.sequences * pages) ||
        (got.states > 0 && got.states <= request.sequences)) {
      throw std::runtime_error(fmt::format(
          "{} users of {} tokens each, in chunks of {}, do not fit beside the model on {} dies; "
          "use more dies, or lower --users, --depths or --chunk",
          request.sequences, got.context, request.step_rows, plan.placements.size()));
    }
    return plan;
  }

  // On an empty die, since the model may leave no room for it.
  void measure_ceilings(std::uint32_t die) {
    rig::Group group(rig_, {&die, 1}, 0);
    group.open_all();
    group[0].patience += std::chrono::minutes(1);
    results_.ceilings = group[0].measure_ceilings();
  }

  void measure_load(std::optional<std::uint32_t> dies, const std::vector<Settings>& variants,
                    std::uint32_t runs) {
    const split::Plan plan = plan_for(dies, variants.front());
    launch::announce(rig_.info(), plan);
    if (!options_.brief && !results_.ceilings) measure_ceilings(plan.placements.front().die.id);
    const auto die_count = static_cast<std::uint32_t>(plan.placements.size());
    const std::uint32_t users = largest(options_.users);

    const double cpu_before = cpu_seconds(other_processes({}));
    const protocol::Time start = Clock::now();
    pipeline::Deployment deployment(
        rig_, model_, plan,
        {.depth = std::max(plan.stage_count() + 1, batch_count(users, plan.stage_count())),
         .has_logits = true,
         .graphs = variants.front().graphs});
    deployment.load(pipeline::load_progress_on_stderr());
    pipeline::DiePipeline pipeline(deployment);
    Load load{.setting = variants.size() == 1 ? variants.front().label : "",
              .seconds = protocol::seconds(Clock::now() - start)};
    const std::vector<pipeline::DieCounters> counters = pipeline.counters();
    load.cpu_seconds = cpu_seconds(other_processes(counters)) - cpu_before;
    load.peak_host_bytes = peak_resident_bytes(other_processes(counters));
    for (std::uint32_t i = 0; i < die_count; ++i) {
      load.weight_bytes += pipeline::weight_bytes(deployment.stage(i));
      load.dies.push_back(
          {counters[i].die, plan.placements[i].footprint.total(), counters[i].allocated_bytes});
    }
    results_.loads.push_back(load);
    results_.device = pipeline.group()[0].info().name;

    Workload workload(pipeline, users);
    for (const std::uint32_t depth : std::set(options_.depths.begin(), options_.depths.end())) {
      workload.apply(variants.front());
      workload.fill_to(depth);
      std::vector<Point> points{{RowKind::kPrefill, depth, 1, options_.prompt}};
      for (const std::uint32_t count : std::set(options_.users.begin(), options_.users.end())) {
        points.push_back({RowKind::kDecode, depth, count, options_.generate});
      }
      for (const Point& point : points) {
        if (point.tokens > 0) measure_point(pipeline, workload, point, variants, runs);
      }
    }
  }

  void measure_point(pipeline::DiePipeline& pipeline, Workload& workload, const Point& point,
                     const std::vector<Settings>& variants, std::uint32_t runs) {
    spdlog::info("timing {} at depth {} with {} user{}",
                 point.kind == RowKind::kPrefill ? "prefill" : "decode", point.depth, point.users,
                 point.users == 1 ? "" : "s");
    Meter meter(pipeline, workload);
    const auto select = [&](const Settings& variant) -> Row& {
      workload.apply(variant);
      return row_for(pipeline.shape().die_count(), variant.label, point);
    };
    for (const Settings& variant : variants) meter.warm_up(select(variant));
    for (std::uint32_t run = 0; run < runs; ++run) {
      for (std::size_t i = 0; i < variants.size(); ++i) {
        meter.time(select(variants[(i + run) % variants.size()]));
      }
    }
    if (options_.brief) return;
    for (const Settings& variant : variants) meter.profile(select(variant));
  }

  Row& row_for(std::uint32_t dies, const std::string& setting, const Point& point) {
    for (Row& row : results_.rows) {
      if (row.dies == dies && row.setting == setting && row.point == point) return row;
    }
    return results_.rows.emplace_back(Row{dies, setting, point});
  }

  rig::Rig& rig_;
  const Options& options_;
  arch::Model model_;
  std::vector<Settings> variants_;
  Results results_;
};

}  // namespace

void validate(const Options& options) {
  const auto check = [](const char* name, const std::vector<std::uint32_t>& values,
                        std::uint32_t low, std::uint32_t high) {
    const auto outside = [=](std::uint32_t value) { return value < low || value > high; };
    if (values.empty() || std::any_of(values.begin(), values.end(), outside)) {
      throw OptionError(fmt::format("{} is from {} to {}", name, low, high));
    }
  };
  check("--prompt", {options.prompt}, 0, kMostTokens);
  check("--generate", {options.generate}, options.prompt == 0 ? 1 : 0, 1 << 14);
  check("--depths", options.depths, 0, kMostTokens);
  check("--users", options.users, 1, kMaxUsers);
  check("--repeat", {options.repeat}, 1, 1000);
  check("--chunk", {options.chunk}, 1, 1 << 16);
  if (!options.die_counts.empty()) {
    check("--die-counts", options.die_counts, 1, protocol::kMaxDies);
    if (options.model.dies) throw OptionError("give --dies or --die-counts, not both");
  }
  variants_of({}, options.ab);
  if (!(options.temperature == 0 || (options.temperature >= 0.01 && options.temperature <= 100))) {
    throw OptionError("--temperature is 0, or from 0.01 to 100");
  }
  if (options.prompts.empty()) {
    if (!launch::asks_for_speculation(options.model) && options.temperature == 0) return;
    throw OptionError("speculation and --temperature are timed on real text: give --prompts FILE");
  }
  check("--generate", {options.generate}, 2, 1 << 14);
  const Options usual;
  if (options.prompt != usual.prompt || options.depths != usual.depths ||
      options.users != usual.users || !options.die_counts.empty() || !options.ab.empty()) {
    throw OptionError("--prompts cannot go with --prompt, --depths, --users, --die-counts or --ab");
  }
}

Results run(launch::Session& session, const Options& options) {
  return Bench(session, options).run();
}

}  // namespace diemux::bench
