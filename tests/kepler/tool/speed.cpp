#include "tests/kepler/tool/speed.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "kernels/ops/k80_times.h"
#include "model/arch/model.h"
#include "tests/kepler/tool/step_timer.h"

namespace diemux::kepler {
namespace {

using Json = nlohmann::ordered_json;
using kernels::RowKind;

// The middle of the 128 tokens that `diemux bench` and llama-bench generate.
constexpr std::uint32_t kReplyTokens = 64;

kernels::Program whole_program(const SpeedOptions& options) {
  arch::Model model(options.model);
  if (options.drafts > 0 && model.own_head()) model = model.with_drafter(model.own_head());
  const arch::Facts& facts = model.facts();
  // Grids are sized for the context, so it is at least a usual one.
  const std::uint32_t context = std::max(options.depth + std::max(options.chunk, kReplyTokens + 1),
                                         std::min(facts.trained_context, 32768U));
  const kernels::Capacity capacity{
      .kv_type = options.kv == "f16"   ? kernels::KvType::kF16
                 : options.kv == "f32" ? kernels::KvType::kF32
                                       : kernels::KvType::kQ8_0,
      .kv_pages = facts.attention_layers > 0 ? kernels::kMaxSpans * kernels::pages_for(context) : 0,
      .states = facts.has_states() ? kernels::kMaxSpans : 0,
      .context = context,
      .step_rows = std::max(options.chunk, 512U),
      .step_outputs = kernels::kMaxSpans,
      .journal_rows = std::min(facts.most_journal_rows, 3 * kernels::kMaxDecodeRows)};
  const std::uint32_t ranks = options.division.ranks;
  kernels::Program program =
      model.stage({0, facts.layers}, 0, 1, capacity).for_rank(options.division, ranks - 1).program;
  program.rank.link_sharers = std::min(ranks, 2U);
  return program;
}

double weight_bytes(const kernels::Program& program, std::uint32_t rows) {
  const kernels::Span span{.row_count = rows, .output_count = 1};
  double bytes = 0;
  for (const kernels::Operation& operation : program.operations) {
    bytes += kernels::operation_work(program, operation, {&span, 1}).weight_bytes;
  }
  return bytes;
}

Json describe(const StepTime& step, std::uint32_t rows, double weights, const Parameters& die) {
  const double seconds = step.seconds(die.gap_us * 1e-6);
  Json kernels = Json::array();
  double dram_bytes = 0;
  for (const TimedLaunch& launch : step.launches) {
    const LaunchTime& time = launch.time;
    dram_bytes += launch.count * time.dram_bytes;
    kernels.push_back({{"name", launch.kernel->name},
                       {"blocks", launch.blocks},
                       {"threads", launch.threads},
                       {"registers", launch.kernel->registers},
                       {"resident_blocks", time.resident_blocks},
                       {"count", launch.count},
                       {"microseconds", time.seconds * 1e6},
                       {"share", launch.count * (time.seconds + die.gap_us * 1e-6) / seconds},
                       {"dram_gb_per_s", time.dram_bytes / time.seconds / 1e9},
                       {"instructions_per_clock",
                        die.seconds(time.instructions / die.multiprocessors) / time.seconds},
                       {"sampled", time.is_sampled}});
  }
  return {{"rows", rows},
          {"seconds", seconds},
          {"tokens_per_s", rows / seconds},
          {"tokens_per_s_at_15_us_gaps", rows / step.seconds(15e-6)},
          {"launches", step.launch_count()},
          {"traffic_seconds", step.traffic_seconds},
          {"weight_bytes", weights},
          {"dram_bytes", dram_bytes},
          {"weights_share_of_bandwidth", weights / seconds / (die.dram_gb_per_s * 1e9)},
          {"kernels", kernels}};
}

void print(const std::string& kind, const Json& step) {
  const auto number = [](const Json& from, const char* key) { return from[key].get<double>(); };
  fmt::print("\n{}: {:.1f} tokens/s ({:.1f} at 15 us gaps); {} rows in {:.2f} ms and {} launches\n",
             kind, number(step, "tokens_per_s"), number(step, "tokens_per_s_at_15_us_gaps"),
             number(step, "rows"), 1e3 * number(step, "seconds"), number(step, "launches"));
  fmt::print("{:.0f} MB of weights, at {:.1f}% of the bandwidth; {:.0f} MB to and from DRAM\n",
             number(step, "weight_bytes") / 1e6, 100 * number(step, "weights_share_of_bandwidth"),
             number(step, "dram_bytes") / 1e6);
  if (number(step, "traffic_seconds") > 0) {
    fmt::print("{:.2f} ms of that is traffic between ranks, by the table of costs\n",
               1e3 * number(step, "traffic_seconds"));
  }
  fmt::print("The table of costs, which `forecast` uses, gives {:.2f} ms\n",
             1e3 * number(step, "cost_table_seconds"));
  fmt::print("{:26}{:>12}{:>8}{:>5}{:>5}{:>6}{:>11}{:>7}{:>6}{:>5}\n", "kernel", "blocks",
             "threads", "regs", "fit", "count", "us each", "share", "GB/s", "IPC");
  for (const Json& row : step["kernels"]) {
    fmt::print("{:26}{:>12}{:8}{:5}{:5}{:6}{:11.1f}{:6.1f}%{:6.0f}{:5.1f}{}\n",
               row["name"].get<std::string>(),
               fmt::format("{}", fmt::join(row["blocks"].get<std::vector<int>>(), "x")),
               number(row, "threads"), number(row, "registers"), number(row, "resident_blocks"),
               number(row, "count"), number(row, "microseconds"), 100 * number(row, "share"),
               number(row, "dram_gb_per_s"), number(row, "instructions_per_clock"),
               row["sampled"] ? " sampled" : "");
  }
}

// For each instruction, how long a warp took to get to it from the one before.
void print_profile(const StepTime& step, const std::string& name) {
  for (const TimedLaunch& launch : step.launches) {
    if (launch.kernel->name != name) continue;
    fmt::print("\n{} in {} blocks: issues, mean clocks, address, control byte\n", name,
               fmt::join(launch.blocks, "x"));
    for (std::size_t line = 0; line < launch.time.profile.size(); ++line) {
      const auto [issues, clocks] = launch.time.profile[line];
      if (issues == 0) continue;
      const Instruction& instruction = launch.kernel->code[line];
      fmt::print("{:8} {:7.1f} {:5x} {:02x} {}\n", issues,
                 static_cast<double>(clocks) / static_cast<double>(issues), instruction.address,
                 instruction.control, launch.kernel->listing.lines[line].text);
    }
  }
}

}  // namespace

void report_speed(const SpeedOptions& options) {
  const Parameters& die = options.parameters;
  const kernels::Program program = whole_program(options);
  StepTimer timer(program, die, options.routes);
  Json report{{"basis", "a timing model of sm_37 machine code, not a measurement"}};
  if (!options.json) {
    fmt::print(
        "A model of one K80 die, not a measurement: {} MHz, {} GB/s, {} us between kernels\n",
        die.clock_mhz, die.dram_gb_per_s, die.gap_us);
  }
  const auto add = [&](const std::string& name, RowKind kind, std::uint32_t rows,
                       std::uint32_t position, std::uint32_t drafts) {
    if (rows == 0) return;
    const StepTime step = timer.time(kind, rows, position, drafts);
    rows += drafts;
    Json described =
        describe(step, rows, weight_bytes(program, std::min(rows, options.routes)), die);
    described["cost_table_seconds"] = step.table_seconds;
    report[name + "_tokens_per_s"] = described["tokens_per_s"];
    report[name] = described;
    if (options.json) return;
    print(name, described);
    print_profile(step, options.profiled_kernel);
  };
  add("decode", RowKind::kDecode, options.rows, options.depth + kReplyTokens, options.drafts);
  add("prefill", RowKind::kPrefill, options.chunk, options.depth, 0);
  if (options.json) fmt::print("{}\n", report.dump(2));
}

}  // namespace diemux::kepler
