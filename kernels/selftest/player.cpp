#include "kernels/selftest/player.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/quant/rows.h"

namespace diemux::kernels::selftest {
namespace {

RingShape ring_shape(const Case& played, const Script& script) {
  const Program& last = played.stages.back().program;
  return {.capacity = last.capacity,
          .stage_count = last.stage_count,
          .width = last.buffer_widths[kResidual],
          .vocabulary = last.tensors[std::get<Predict>(last.operations.back()).weight].rows,
          .depth = static_cast<std::uint32_t>(script.size()),
          .has_logits = true};
}

// Backwards and interleaved, so that a kernel that ignores the page list goes wrong.
std::vector<std::uint16_t> pages_of(std::uint32_t sequence, const Capacity& capacity) {
  std::vector<std::uint16_t> pages;
  for (std::uint32_t page = sequence; page < capacity.kv_pages; page += kSequences) {
    pages.push_back(capacity.kv_pages - 1 - page);
  }
  return pages;
}

void add_copies(const Fork& fork, const Capacity& capacity, std::vector<StateCommand>& commands) {
  const std::vector<std::uint16_t> from = pages_of(fork.from, capacity);
  const std::vector<std::uint16_t> to = pages_of(fork.to, capacity);
  for (std::size_t i = 0; i < from.size(); ++i) {
    commands.push_back({StateAction::kCopyPage, from[i], to[i]});
  }
  if (capacity.states == 0) return;
  commands.push_back({StateAction::kCopyState, static_cast<std::uint16_t>(fork.from),
                      static_cast<std::uint16_t>(fork.to)});
}

struct Progress {
  std::uint32_t length = 0;
  std::uint32_t settled = 0;
};

// What a SpanInput points to.
class SpanLists {
 public:
  SpanInput fill(const Case& played, const RingShape& shape, const ScriptStep& step,
                 const Advance& advance, Progress done) {
    const std::uint32_t sequence = advance.sequence;
    const auto right_token = [&](std::uint32_t row) {
      return checksum_term(sequence, done.length + row, 1) % shape.vocabulary;
    };
    for (std::uint32_t row = 0; row < advance.rows; ++row) {
      const bool is_wrong = row >= advance.rows - advance.wrong;
      tokens_.push_back((right_token(row) + (is_wrong ? 1 : 0)) % shape.vocabulary);
    }
    pages_ = pages_of(sequence, shape.capacity);
    const bool follows = played.stages.back().program.has_drafter();
    const Draw* draw = sequence < played.draws.size() ? &played.draws[sequence] : nullptr;
    if (draw != nullptr) filters_ = {{draw->adjustments, draw->mask}};
    // A drafter goes on from what the model has drawn, so that must be the script's next token.
    // A prompt's rows cannot be steered one by one, and so they then draw nothing.
    const std::uint32_t outputs = follows && step.kind == RowKind::kPrefill ? 0 : advance.rows;
    for (std::uint32_t row = 0; follows && row < outputs; ++row) {
      Adjustment& bias = biases_.at(row) = {.token = right_token(row + 1), .bias = 1000};
      filters_.push_back({.adjustments = {&bias, 1}});
    }
    const bool is_recurrent = shape.capacity.states > 0;
    SpanInput span{.tokens = tokens_,
                   .position = done.length,
                   .state = is_recurrent ? sequence : 0,
                   .pages = pages_,
                   .output_count = outputs,
                   .sampling = draw != nullptr ? draw->sampling : Sampling{},
                   .filters = filters_,
                   .journal = kSequences + sequence,
                   .replayed = done.length - done.settled,
                   .unsettled = advance.unsettled,
                   .next_token = right_token(advance.rows),
                   .follows = follows,
                   .draft_passes = step.draft_passes};
    span.sampling.wants_logits = 1;
    return span;
  }

 private:
  std::vector<std::uint32_t> tokens_;
  std::vector<std::uint16_t> pages_;
  std::array<Adjustment, kMaxDecodeRows> biases_{};
  std::vector<Filter> filters_;
};

void fill_tensor(const Tensor& tensor, const Fill& fill, std::uint64_t seed,
                 std::span<std::byte> bytes) {
  if (!fill.values.empty()) {
    std::memcpy(bytes.data(), fill.values.data(), bytes.size());
    return;
  }
  fill_random_blocks(tensor.type, seed, fill.deviation, bytes);
  if (tensor.use != TensorUse::kVector) return;
  for (float& value : std::span(reinterpret_cast<float*>(bytes.data()), tensor.columns)) {
    value += fill.mean;
  }
}

}  // namespace

Player::Player(const Case& played, const Script& script, std::span<std::byte> shared)
    : case_(played), script_(script), shape_(ring_shape(played, script)) {
  const std::uint64_t bytes = ring_bytes(ring_layout(shape_));
  if (bytes + kMaxUploadBytes > shared.size()) {
    throw std::invalid_argument(fmt::format("{} needs more shared memory", played.name));
  }
  ring_ = shared.first(bytes);
  staging_ = shared.subspan(bytes, kMaxUploadBytes);
  std::fill(ring_.begin(), ring_.end(), std::byte{0xFF});
  write_steps();
}

void Player::write_steps() {
  StepWriter writer(ring_, shape_);
  std::array<Progress, kSequences> progress{};
  for (const ScriptStep& step : script_) {
    std::vector<StateCommand> commands;
    for (const Fork& fork : step.forks) {
      add_copies(fork, shape_.capacity, commands);
      progress[fork.to] = progress[fork.from];
    }
    std::array<SpanLists, kSequences> lists;
    std::vector<SpanInput> spans;
    auto& places = places_.emplace_back();
    for (const Advance& advance : step.advances) {
      Progress& done = progress[advance.sequence];
      spans.push_back(lists[advance.sequence].fill(case_, shape_, step, advance, done));
      for (std::uint32_t row = 0; row < spans.back().output_count - advance.wrong; ++row) {
        places.emplace_back(std::pair(advance.sequence, done.length + row));
      }
      places.resize(places.size() + advance.wrong);
      done = {done.length + advance.rows - advance.wrong,
              done.length + advance.rows - advance.unsettled};
    }
    for (std::uint32_t pass = 1; pass <= step.draft_passes; ++pass) {
      for (const Advance& advance : step.advances) {
        places.emplace_back(
            std::pair(advance.sequence + pass * kSequences, progress[advance.sequence].length));
      }
    }
    writer.write(places_.size(), step.kind, spans, commands);
    forms_.push_back(form_of(StepReader(ring_, shape_).control(places_.size())));
  }
}

// In two pieces where there are the rows for it, as a large tensor would come.
void Player::upload(const Lease& lease, Die& die, std::uint32_t stage, TensorId id) {
  const Tensor& tensor = case_.stages[stage].program.tensors[id];
  const std::uint32_t rows = tensor.rows * tensor.experts;
  const std::uint64_t bytes_per_row = row_bytes(tensor.type, tensor.columns);
  if (rows * bytes_per_row > staging_.size()) {
    throw std::invalid_argument(fmt::format("{} has a tensor too large to stage", case_.name));
  }
  fill_tensor(tensor, case_.stages[stage].fills[id], 1000 * stage + id,
              staging_.first(rows * bytes_per_row));
  const std::uint32_t split = rows / 2 / kTileRows * kTileRows;
  if (split > 0) die.queue_upload(lease, {id, 0, split, staging_.data()});
  die.queue_upload(lease, {id, split, rows - split, &staging_[split * bytes_per_row]});
  die.wait(lease);
}

void Player::run_stage(const Lease& lease, Die& die, std::uint32_t index, Launching launching) {
  const Program& program = case_.stages[index].program;
  die.load(lease, program, ring_.data(), ring_layout(shape_));
  for (std::size_t id = 0; id < program.tensors.size(); ++id) {
    upload(lease, die, index, static_cast<TensorId>(id));
  }
  for (const StepForm& form : forms_) {
    if (launching == Launching::kProfiled) {
      die.profile_step(lease, form);
    } else if (launching == Launching::kOnStandby && form.kind == RowKind::kDecode) {
      run_on_standby(lease, die, index, form);
    } else {
      die.queue_step(lease, form);
    }
  }
  die.wait(lease);
}

void Player::run_on_standby(const Lease& lease, Die& die, std::uint32_t stage,
                            const StepForm& form) {
  const StandbyBoard board(ring_, shape_);
  const auto run_order = [&](std::uint32_t id, Permit permit, std::uint32_t patience_ms) {
    board.set_permit(stage, permit);
    die.queue_standby(lease, form, {id, 2, patience_ms});
    die.wait(lease);
    if (board.ended_order(stage) != id) throw DieError(fmt::format("order {} did not end", id));
  };
  const std::uint32_t first = 2 * form.number;
  run_order(first, {first + 1, form.number}, kMaxStandbyPatienceMs);
  if (StepReader(ring_, shape_).status(form.number, stage)) {
    throw DieError(fmt::format("step {} ran under another order's permit", form.number));
  }
  run_order(first + 1, {first + 1, form.number}, 1);
}

Outputs Player::outputs() const {
  const StepReader reader(ring_, shape_);
  Outputs all;
  for (std::uint32_t number = 1; number <= places_.size(); ++number) {
    const auto predictions = reader.status(number, shape_.stage_count - 1) == StepStatus::kOk
                                 ? reader.predictions(number)
                                 : std::nullopt;
    if (!predictions) throw DieError(fmt::format("step {} failed, or left no sound mark", number));
    for (std::uint32_t i = 0; i < predictions->size(); ++i) {
      const std::span<const float> logits = reader.logits(number, i);
      if (const auto& place = places_[number - 1].at(i))
        all[*place] = {{logits.begin(), logits.end()}, (*predictions)[i]};
    }
  }
  return all;
}

Outputs play(const Lease& lease, Die& die, const Case& played, const Script& script,
             std::span<std::byte> shared, Launching launching) {
  Player player(played, script, shared);
  for (std::uint32_t i = 0; i < played.stages.size(); ++i) {
    player.run_stage(lease, die, i, launching);
  }
  return player.outputs();
}

}  // namespace diemux::kernels::selftest
