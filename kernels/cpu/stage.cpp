#include "kernels/cpu/stage.h"

#include <chrono>
#include <cstring>

#include "kernels/die/host_standby.h"
#include "kernels/ops/drafting.h"
#include "kernels/ops/ring.h"

namespace diemux::kernels::cpu {
namespace {

void run_operation(StepContext& step, std::size_t index) {
  if (step.exchange.status() != StepStatus::kOk) return;
  step.pool = step.memory.at(step.layout.pools[keeper_of(step.program.operations, index)].offset);
  std::visit([&step](const auto& op) { run(op, step); }, step.program.operations[index]);
}

}  // namespace

Stage::Stage(const Program& program, std::byte* ring, const RingLayout& ring_layout,
             const Options& options)
    : program_(program),
      layout_(lay_out(program)),
      drafter_(program.has_drafter() ? drafter_of(program) : Program{}),
      drafters_layout_(program.has_drafter() ? drafters_view(program, layout_) : Layout{}),
      memory_(layout_.footprint.total()),
      ring_(ring),
      ring_layout_(ring_layout),
      exchange_(program, ring, ring_layout),
      threads_(options.threads),
      multiplier_(choose_multiplier(options.allow_avx2)) {}

std::span<std::byte> Stage::destination(const Upload& upload) const {
  const std::uint64_t bytes = upload_bytes(program_, upload);
  const Tensor& tensor = program_.tensors[upload.tensor];
  const std::uint64_t offset = upload.first_row * row_bytes(tensor.type, tensor.columns);
  return {memory_.at(layout_.tensors[upload.tensor] + offset), bytes};
}

StepContext Stage::context_for(const Program& program, const Layout& layout) {
  return {.program = program,
          .layout = layout,
          .memory = memory_,
          .threads = threads_,
          .multiplier = multiplier_,
          .control = *memory_.at<StepControl>(layout_.control),
          .mailbox = ring_ + number_ % ring_layout_.depth * ring_layout_.mailbox_bytes,
          .ring = ring_layout_,
          .exchange = exchange_};
}

void Stage::run_step(const StepForm& form, std::span<double> seconds) {
  exchange_.begin_step(++number_, form.kind);
  StepContext step = context_for(program_, layout_);
  StepStatus status = receive_control(step.mailbox, form);
  if (status == StepStatus::kOk && program_.stage > 0) status = receive_residual(step);
  if (status == StepStatus::kOk) compute(step, seconds);
  if (status == StepStatus::kOk && form.follows && program_.has_drafter()) draft();
  if (status == StepStatus::kOk) status = exchange_.status();

  StageMark& mark = reinterpret_cast<StageMark*>(step.mailbox + ring_layout_.marks)[program_.die()];
  mark.status = status;
  mark.checksum = status == StepStatus::kOk && program_.rank.is_last() ? hand_off(step) : 0;
  __atomic_store_n(&mark.number, number_, __ATOMIC_RELEASE);
}

void Stage::stand_by(const StepForm& form, const StandbyOrder& order) {
  for (std::uint32_t i = 0; i < order.steps; ++i) {
    if (!await_step(ring_, ring_layout_, program_, number_ + 1, order)) return;
    run_step(form, {});
  }
}

// What arrives is copied first and checked afterwards, so what was checked is what is used.
StepStatus Stage::receive_control(const std::byte* mailbox, const StepForm& form) const {
  auto* control = memory_.at<StepControl>(layout_.control);
  std::memcpy(memory_.at(layout_.control), mailbox, sizeof *control);
  const std::uint64_t room = max_control_bytes(program_.capacity) - sizeof *control;
  if (4ULL * control->row_count + 2ULL * control->page_count > room) return StepStatus::kBadControl;
  const std::size_t words = control_words(control->row_count, control->page_count);
  std::memcpy(memory_.at(layout_.control + sizeof *control), mailbox + sizeof *control,
              4 * words - sizeof *control);

  const bool intact = control->number == number_ &&
                      control->checksum == checksum(control_key(number_), control, words, 1);
  const bool as_launched = control->row_count == 0 ||
                           (control->kind == form.kind && control->row_count <= form.row_count &&
                            (form.has_runs || !has_runs(*control)));
  return intact && as_launched ? StepStatus::kOk : StepStatus::kBadControl;
}

StepStatus Stage::receive_residual(const StepContext& step) const {
  const std::uint32_t sender = program_.first_die() - 1;
  const auto& mark = reinterpret_cast<const StageMark*>(step.mailbox + ring_layout_.marks)[sender];
  if (__atomic_load_n(&mark.number, __ATOMIC_ACQUIRE) != number_) return StepStatus::kBadHandOff;
  if (mark.status != StepStatus::kOk) return StepStatus::kUpstreamFailed;
  const std::size_t values = step.rows() * step.width(kResidual);
  std::memcpy(step.buffer(kResidual), step.mailbox + ring_layout_.residual, 4 * values);
  return checksum(hand_off_key(number_, sender), step.buffer(kResidual), values) == mark.checksum
             ? StepStatus::kOk
             : StepStatus::kBadHandOff;
}

void Stage::run_command(const StateCommand& command) const {
  for (const Pool& pool : layout_.pools) {
    const std::uint64_t bytes =
        command.action == StateAction::kCopyPage ? pool.page_bytes : pool.state_bytes;
    std::byte* entries = memory_.at(pool.offset);
    std::memmove(entries + command.to * bytes, entries + command.from * bytes, bytes);
  }
}

void Stage::compute(StepContext& step, std::span<double> seconds) const {
  using Clock = std::chrono::steady_clock;
  for (std::size_t i = 0; i < step.control.command_count; ++i) {
    run_command(step.control.commands[i]);
  }
  for (std::size_t i = 0; i < program_.operations.size(); ++i) {
    const Clock::time_point start = seconds.empty() ? Clock::time_point() : Clock::now();
    run_operation(step, i);
    if (!seconds.empty()) seconds[i] = std::chrono::duration<double>(Clock::now() - start).count();
  }
}

void Stage::draft() {
  StepContext step = context_for(drafter_, drafters_layout_);
  auto& control = *memory_.at<StepControl>(layout_.control);
  auto* tokens = reinterpret_cast<std::uint32_t*>(&control + 1);
  const Prediction* predictions = step.predictions();
  if (exchange_.status() != StepStatus::kOk) return;
  begin_following(control, tokens, predictions, looks_ahead(drafter_));
  const std::size_t followed = following_operations(drafter_);
  for (std::size_t i = 0; i < followed; ++i) run_operation(step, i);
  while (control.drafting.pass < control.drafting.passes && exchange_.status() == StepStatus::kOk) {
    begin_pass(control, tokens, predictions, looks_ahead(drafter_));
    for (std::size_t i = 0; i < drafter_.operations.size(); ++i) run_operation(step, i);
  }
}

std::uint32_t Stage::hand_off(const StepContext& step) const {
  const std::uint32_t key = hand_off_key(number_, program_.die());
  if (program_.predicts()) {
    const std::size_t count = step.control.drafting.first_prediction + step.control.output_count;
    std::memcpy(step.mailbox + ring_layout_.predictions, step.predictions(),
                count * sizeof(Prediction));
    return checksum(key, step.predictions(), count * sizeof(Prediction) / 4);
  }
  const std::size_t values = step.rows() * step.width(kResidual);
  std::memcpy(step.mailbox + ring_layout_.residual, step.buffer(kResidual), 4 * values);
  return checksum(key, step.buffer(kResidual), values);
}

}  // namespace diemux::kernels::cpu
