#include "tests/kepler/tool/step_timer.h"

#include <algorithm>
#include <numeric>

#include "kernels/ops/k80_times.h"
#include "kernels/quant/rows.h"
#include "tests/kepler/machine/error.h"
#include "tests/kepler/tool/absent_ranks.h"

namespace diemux::kepler {
namespace {

using namespace kernels;

// A few seconds' worth. Larger launches are sampled.
constexpr double kWholeLaunchInstructions = 30e6;

RingShape ring_shape(const Program& program) {
  return {.capacity = program.capacity,
          .width = program.buffer_widths[kResidual],
          .vocabulary = vocabulary_of(program, std::get<Predict>(program.operations.back())),
          .ranks = program.rank.count};
}

std::string signature_of(const Grid& grid) {
  std::vector<Word> words{grid.blocks[0], grid.blocks[1], grid.blocks[2], grid.threads};
  const std::span<const Word> argument = grid.argument();
  for (std::size_t i = 0; i < argument.size(); i += 2) {
    const Word high = i + 1 < argument.size() ? argument[i + 1] : 0;
    const std::uint64_t value = std::uint64_t{high} << 32 | argument[i];
    const bool is_address = grid.memory.find(value, value + 1) != nullptr;
    words.insert(words.end(), {is_address ? 1 : argument[i], is_address ? 1 : high});
  }
  return grid.kernel.name + std::string(reinterpret_cast<char*>(words.data()), 4 * words.size());
}

// The machine code runs on a free link and without pauses. The table of costs adds both.
Program on_risers(Program program) {
  program.rank.packet_ns = Links().packet_ns();
  return program;
}

double table_seconds(const Program& program, const StepControl& control) {
  const double model_s = k80::step_seconds(program, control.kind, spans_of(control));
  if (control.drafting.follows == 0) return model_s;
  return model_s + k80::drafting_seconds(drafter_of(program), control.kind, spans_of(control),
                                         control.drafting.passes);
}

// The drafter's passes included.
double traffic_seconds(const Program& program, const StepControl& control) {
  const Links links{.sharers = program.rank.link_sharers};
  const Span pass{.row_count = 1, .output_count = 1};
  double seconds = 0;
  for (const Operation& operation : program.operations) {
    seconds += operation_traffic(program, operation, spans_of(control)).seconds(links);
  }
  for (const Operation& operation : program.drafter.operations) {
    seconds +=
        control.drafting.passes * operation_traffic(program, operation, {&pass, 1}).seconds(links);
  }
  return seconds;
}

Parameters with_free_link(Parameters parameters) {
  parameters.link_gb_per_s = 1e3;
  parameters.link_latency_us = 0;
  return parameters;
}

}  // namespace

std::uint32_t StepTime::launch_count() const {
  std::uint32_t count = 0;
  for (const TimedLaunch& launch : launches) count += launch.count;
  return count;
}

double StepTime::seconds(double gap_s) const {
  double total = traffic_seconds;
  for (const TimedLaunch& launch : launches) total += launch.count * (launch.time.seconds + gap_s);
  return total;
}

StepTimer::StepTimer(const Program& program, const Parameters& parameters, std::uint32_t routes)
    : program_(program),
      shape_(ring_shape(program)),
      ring_bytes_(ring_bytes(shape_)),
      different_tokens_(std::min(routes, shape_.vocabulary)),
      rig_({}, ring_bytes_ + kMaxUploadBytes),
      gpu_(parameters),
      gpu_with_free_link_(with_free_link(parameters)) {
  gpu().is_sparse = true;
  rig_.die->load(rig_.lease, program, rig_.shared.data(), ring_layout(shape_));
  gpu().is_sparse = false;
  fill_what_routes();
}

void StepTimer::fill_what_routes() {
  const Project* router = nullptr;
  std::vector<Operation> operations = program_.operations;
  std::ranges::copy(program_.drafter.operations, std::back_inserter(operations));
  for (const Operation& operation : operations) {
    if (const auto* embed = std::get_if<Embed>(&operation)) {
      upload(embed->table, (program_.capacity.step_rows + kTileRows - 1) / kTileRows * kTileRows);
    }
    if (const auto* rescale = std::get_if<Rescale>(&operation);
        rescale && rescale->scale != kNone) {
      upload(rescale->scale, 1);
    }
    if (const auto* join = std::get_if<Join>(&operation)) upload(join->embedding_norm, 1);
    if (const auto* project = std::get_if<Project>(&operation)) {
      // Every norm, since the launch that stands for the router's may be another's.
      if (project->norm != kNone) upload(project->norm, 1);
      router = project;
    }
    const auto* experts = std::get_if<Experts>(&operation);
    if (experts == nullptr || router == nullptr) continue;
    for (const Projection& projection : std::span(router->projections).first(router->count)) {
      if (projection.output == experts->scores) upload(projection.weight, kMaxExperts);
    }
  }
}

void StepTimer::upload(TensorId id, std::uint32_t rows) {
  const Tensor& tensor = program_.tensors[id];
  rows = std::min(rows, tensor.rows);
  const std::uint64_t bytes = row_bytes(tensor.type, tensor.columns);
  const auto piece_rows =
      static_cast<std::uint32_t>(kMaxUploadBytes / bytes / kTileRows * kTileRows);
  for (std::uint32_t first = 0; first < rows; first += piece_rows) {
    const std::uint32_t count = std::min(piece_rows, rows - first);
    const std::span<std::byte> staging = rig_.shared.subspan(ring_bytes_, count * bytes);
    fill_random_blocks(tensor.type, std::uint64_t{first} << 32 | id, 1, staging);
    rig_.die->queue_upload(rig_.lease, {id, first, count, staging.data()});
    rig_.die->wait(rig_.lease);
  }
}

void StepTimer::write_step(RowKind kind, std::uint32_t rows, std::uint32_t position,
                           std::uint32_t drafts) {
  const Capacity& capacity = program_.capacity;
  const std::uint32_t span_rows = kind == RowKind::kPrefill ? rows : 1;
  std::vector<std::uint32_t> tokens(rows + drafts);
  for (std::uint32_t row = 0; row < tokens.size(); ++row) tokens[row] = row % different_tokens_;
  std::vector<std::uint16_t> pages(capacity.kv_pages);
  std::iota(pages.begin(), pages.end(), 0);
  const std::size_t own_pages = capacity.kv_pages > 0 ? pages_for(capacity.context) : 0;
  std::vector<SpanInput> spans;
  for (std::uint32_t row = 0; row < rows; row += span_rows) {
    spans.push_back({.tokens = std::span(tokens).subspan(row, span_rows),
                     .position = position,
                     .state = capacity.states > 0 ? row : 0,
                     .pages = std::span(pages).subspan(row * own_pages, own_pages),
                     .output_count = 1});
  }
  if (drafts > 0) {
    SpanInput& run = spans.front();
    run.tokens = tokens;
    run.output_count = tokens.size();
    run.follows = program_.has_drafter();
    run.draft_passes = run.follows ? drafts : 0;
    if (capacity.states > 0) {
      run.journal = 1;
      run.replayed = run.unsettled = drafts;
    }
  }
  StepWriter(rig_.shared, shape_).write(++step_number_, kind, spans);
}

// Without the link, whose time is in traffic_seconds. A long exchange is all link, and is not run.
LaunchTime StepTimer::time_exchange(Grid& grid) {
  if (forge_packets(grid)) return gpu_with_free_link_.run(grid);
  return {.seconds = 10e-6, .is_sampled = true};
}

StepTime StepTimer::time(RowKind kind, std::uint32_t rows, std::uint32_t position,
                         std::uint32_t drafts) {
  write_step(kind, rows, position, drafts);
  const StepReader reader(rig_.shared, shape_);
  const StepControl& control = reader.control(step_number_);
  const Program paced = on_risers(program_);
  StepTime step{.traffic_seconds = traffic_seconds(paced, control),
                .table_seconds = table_seconds(paced, control)};
  std::map<std::string, std::size_t> known;
  const Steering timing([&](Grid& grid) {
    const auto [place, is_new] = known.try_emplace(signature_of(grid), step.launches.size());
    if (is_new) {
      step.launches.push_back({&grid.kernel, grid.blocks, grid.threads,
                               grid.kernel.name == "exchange"
                                   ? time_exchange(grid)
                                   : gpu_.run_within(grid, kWholeLaunchInstructions)});
    }
    ++step.launches[place->second].count;
  });
  rig_.die->queue_step(rig_.lease, form_of(control));
  rig_.die->wait(rig_.lease);
  if (reader.status(step_number_, program_.die()) != StepStatus::kOk) {
    throw Error("the step failed, so its kernels did nothing");
  }
  return step;
}

}  // namespace diemux::kepler
