#include "daemon/checks/silu_probe.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace diemux::checks {
namespace {

using namespace kernels;

constexpr std::uint32_t kWidth = 256;  // Also the number of rows in the table.
constexpr float kEpsilon = 1e-5F;
constexpr double kTolerance = 1e-4;  // Of values that reach about 3.

enum : TensorId { kTable, kIdentity, kOnes };
constexpr BufferId kHidden = 1;

constexpr RingShape kShape{.capacity = {.context = SiluProbe::kMaxRows,
                                        .step_rows = SiluProbe::kMaxRows,
                                        .step_outputs = kMaxSpans},
                           .width = kWidth,
                           .vocabulary = kWidth,
                           .depth = SiluProbe::kDepth,
                           .has_logits = true};

Program make_program(std::uint32_t repeats) {
  const Tensor square{TensorUse::kMatrix, QuantType::kF32, kWidth, kWidth};
  Program program{.capacity = kShape.capacity,
                  .tensors = {square, square, {TensorUse::kVector, QuantType::kF32, kWidth}},
                  .buffer_widths = {kWidth, kWidth},
                  .operations = {Embed{kTable}}};
  const Project gated{
      .input = kResidual,
      .count = 2,
      .projections = {{{kIdentity, kHidden}, {kIdentity, kHidden, Combine::kGate}}}};
  program.operations.insert(program.operations.end(), repeats, gated);
  program.operations.emplace_back(
      Project{.input = kHidden, .count = 1, .projections = {{{kIdentity, kResidual}}}});
  program.operations.emplace_back(Predict{kOnes, kEpsilon, kIdentity});
  return program;
}

}  // namespace

std::uint64_t SiluProbe::memory_bytes() {
  return ring_bytes(ring_layout(kShape)) + sizeof(float) * kWidth * kWidth;
}

SiluProbe::SiluProbe(Die& die, std::span<std::byte> memory, std::uint32_t seed)
    : die_(die),
      ring_(memory.first(ring_bytes(ring_layout(kShape)))),
      staging_(reinterpret_cast<float*>(&memory[ring_.size()]), std::size_t{kWidth} * kWidth),
      seed_(seed) {}

std::uint32_t SiluProbe::token_of(std::uint32_t step) const {
  return (seed_ + step) % kWidth;
}

// From -8 to 8, which covers both of SiLU's tails.
float SiluProbe::table_value(std::uint32_t token, std::uint32_t column) const {
  return static_cast<float>(checksum_term(seed_, token * kWidth + column, 0) % 4096) / 256 - 8;
}

void SiluProbe::load(std::uint32_t repeats) {
  const Lease lease = Lease::permanent();
  std::fill(ring_.begin(), ring_.end(), std::byte{0});
  last_step_ = 0;
  die_.load(lease, make_program(repeats), ring_.data(), ring_layout(kShape));
  const auto upload = [&](TensorId tensor, std::uint32_t rows, const auto& value_at) {
    for (std::uint32_t i = 0; i < rows * kWidth; ++i)
      staging_[i] = value_at(i / kWidth, i % kWidth);
    die_.queue_upload(lease, {tensor, 0, rows, std::as_bytes(staging_).data()});
    die_.wait(lease);
  };
  upload(kTable, kWidth, [this](auto row, auto column) { return table_value(row, column); });
  upload(kIdentity, kWidth, [](auto row, auto column) { return row == column ? 1.F : 0.F; });
  upload(kOnes, 1, [](auto, auto) { return 1.F; });
}

void SiluProbe::run() {
  const worker::call::RunStep step = prepare(1);
  die_.queue_step(Lease::permanent(), step.form);
  die_.wait(Lease::permanent());
  check(last_step_);
}

worker::call::RunStep SiluProbe::prepare(std::uint32_t rows) {
  const RowKind kind = rows == 1 ? RowKind::kDecode : RowKind::kPrefill;
  const std::vector<std::uint32_t> tokens(rows, token_of(++last_step_));
  const SpanInput span{.tokens = tokens, .output_count = 1, .sampling = {.wants_logits = 1}};
  StepWriter(ring_, kShape).write(last_step_, kind, {&span, 1});
  return {form_of(StepReader(ring_, kShape).control(last_step_))};
}

StandbyBoard SiluProbe::standby_board() const {
  return {ring_, kShape};
}

std::uint32_t SiluProbe::unfinished_steps() const {
  const StepReader reader(ring_, kShape);
  std::uint32_t count = 0;
  while (count < std::min(kDepth, last_step_) && !reader.status(last_step_ - count, 0)) ++count;
  return count;
}

void SiluProbe::check(std::uint32_t step) const {
  const StepReader reader(ring_, kShape);
  const std::optional<StepStatus> status = reader.status(step, 0);
  if (!status) throw DieError("the kernels left no mark in host memory");
  if (status != StepStatus::kOk || !reader.predictions(step)) {
    throw DieError("data was damaged between the host and the die");
  }
  std::array<double, kWidth> gated{};
  double squares = 0;
  for (std::uint32_t i = 0; i < kWidth; ++i) {
    const double x = table_value(token_of(step), i);
    gated[i] = x / (1 + std::exp(-x)) * x;
    squares += gated[i] * gated[i];
  }
  const std::span<const float> got = reader.logits(step, 0);
  for (std::uint32_t i = 0; i < kWidth; ++i) {
    const double wanted = gated[i] / std::sqrt(squares / kWidth + kEpsilon);
    if (std::abs(got[i] - wanted) <= kTolerance) continue;
    throw DieError(fmt::format("the SiLU kernel is wrong: value {} is {}, and the host's is {:.7g}",
                               i, got[i], wanted));
  }
}

}  // namespace diemux::checks
