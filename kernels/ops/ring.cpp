#include "kernels/ops/ring.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <stdexcept>

namespace diemux::kernels {
namespace {

constexpr std::uint64_t kMemoryPageBytes = 4096;

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

std::uint64_t postbox_bytes(std::uint32_t stage_count, std::uint32_t ranks) {
  return ranks > 1 ? 2 * sizeof(Postbox) * stage_count * ranks : 0;
}

void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(fmt::format("bad step: {}", what));
}

// A model without attention has no pages to list.
std::span<const std::uint16_t> pages_in_use(const SpanInput& span, const Capacity& capacity) {
  if (capacity.kv_pages == 0) return {};
  const std::uint32_t count = pages_for(span.position + span.tokens.size() + span.draft_passes);
  require(span.pages.size() >= count, "a span lists too few pages");
  return span.pages.first(count);
}

void check_filter(const Filter& filter, const RingShape& shape) {
  require(filter.adjustments.size() <= kMaxAdjustments, "too many logit adjustments");
  for (const Adjustment& adjustment : filter.adjustments) {
    require(adjustment.token < shape.vocabulary, "an adjusted token outside the vocabulary");
  }
  require(filter.mask.empty() || filter.mask.size() == (shape.vocabulary + 31) / 32,
          "a mask of the wrong length");
}

void check_speculation(const SpanInput& span, RowKind kind, const Capacity& capacity) {
  if (span.replayed == 0 && span.unsettled == 0 && span.draft_passes == 0) return;
  require(kind == RowKind::kDecode, "guesses among a prompt's rows");
  require(span.draft_passes == 0 || (span.follows && span.output_count > 0),
          "drafts with no prediction to go on from");
  if (capacity.states == 0 || capacity.has_only_windows != 0) return;
  require(span.journal < capacity.states && span.journal != span.state, "an unknown journal");
  const std::size_t rows = span.replayed + span.tokens.size();
  require(span.replayed <= span.position && span.unsettled <= rows, "a state before the start");
  require(rows + span.draft_passes <= capacity.journal_rows, "more rows than a journal holds");
}

void check_span(const SpanInput& span, RowKind kind, const RingShape& shape) {
  const Capacity& capacity = shape.capacity;
  require(!span.tokens.empty(), "an empty span");
  require(span.position + span.tokens.size() + span.draft_passes <= capacity.context,
          "a row beyond the context");
  check_speculation(span, kind, capacity);
  require(span.next_token < shape.vocabulary, "a token outside the vocabulary");
  require(span.output_count <= span.tokens.size(), "more outputs than rows");
  require(span.state < std::max(capacity.states, 1U), "an unknown state");
  for (const std::uint32_t token : span.tokens) {
    require(token < shape.vocabulary, "a token outside the vocabulary");
  }
  for (const std::uint16_t page : pages_in_use(span, capacity)) {
    require(page < capacity.kv_pages, "an unknown page");
  }
  require(span.filters.size() <= 1 ||
              (kind == RowKind::kDecode && span.filters.size() == span.output_count),
          "not one filter for each output");
  for (const Filter& filter : span.filters) check_filter(filter, shape);
  require(span.sampling.top_logprobs <= kMaxTopLogprobs, "too many logprobs");
  require(span.sampling.wants_logits == 0 || shape.has_logits, "the ring has no room for logits");
}

void check_command(const StateCommand& command, const Capacity& capacity) {
  const std::uint32_t count =
      command.action == StateAction::kCopyPage ? capacity.kv_pages : capacity.states;
  require(command.from < count && command.to < count, "a copy outside its pool");
}

template <typename T>
std::byte* put(std::byte* place, std::span<const T> values) {
  const auto bytes = std::as_bytes(values);
  return std::copy(bytes.begin(), bytes.end(), place);
}

}  // namespace

std::uint32_t max_control_bytes(const Capacity& capacity) {
  return 4 * control_words(capacity.step_rows, kMaxSpans * pages_for(capacity.context));
}

RingLayout ring_layout(const RingShape& shape) {
  const Capacity& capacity = shape.capacity;
  RingLayout layout{};
  layout.depth = shape.depth;
  layout.control_bytes = max_control_bytes(capacity);
  layout.width = shape.width;
  layout.vocabulary = shape.vocabulary;
  layout.mask_words = (shape.vocabulary + 31) / 32;
  layout.has_logits = shape.has_logits ? 1 : 0;

  std::uint64_t end = layout.control_bytes;
  const auto place = [&end](std::uint64_t count, std::uint64_t bytes_each) {
    const std::uint64_t start = round_up(end, 128);
    end = start + count * bytes_each;
    return start;
  };
  const std::uint32_t predictions = capacity.step_outputs + kMaxDrafts;
  layout.marks = place(kMaxStages, sizeof(StageMark));
  const bool hands_on = shape.stage_count > 1 || capacity.returns_rows != 0;
  layout.residual = place(hands_on ? capacity.step_rows : 0, 4ULL * shape.width);
  layout.predictions = place(predictions, sizeof(Prediction));
  layout.adjustments = place(kMaxSpans, kMaxAdjustments * sizeof(Adjustment));
  layout.masks = place(kMaxSpans, 4ULL * layout.mask_words);
  layout.logits = place(shape.has_logits ? predictions : 0, 4ULL * shape.vocabulary);
  layout.mailbox_bytes = round_up(end, kMemoryPageBytes);
  return layout;
}

std::uint64_t ring_bytes(const RingLayout& layout) {
  static_assert((kMaxStages + 1) * sizeof(StandbyWords) <= kMemoryPageBytes);
  return layout.mailbox_bytes * layout.depth + kMemoryPageBytes;
}

std::uint64_t ring_bytes(const RingShape& shape) {
  return ring_bytes(ring_layout(shape)) + postbox_bytes(shape.stage_count, shape.ranks);
}

std::uint64_t ring_bytes(const RingLayout& layout, const Program& program) {
  return ring_bytes(layout) + postbox_bytes(program.stage_count, program.rank.count);
}

std::uint32_t& void_until(std::byte* ring, const RingLayout& layout) {
  return reinterpret_cast<std::uint32_t&>(standby_words(ring, layout, kMaxStages));
}

Postboxes postboxes(std::byte* ring, const RingLayout& layout, const Program& program) {
  if (program.rank.count == 1) return {};
  Postbox* outboxes =
      reinterpret_cast<Postbox*>(ring + ring_bytes(layout)) + std::size_t{2} * program.first_die();
  Postbox* inboxes = outboxes + program.rank.count;
  return {outboxes, inboxes + program.rank.index, inboxes + (program.rank.index ^ 1)};
}

StandbyWords& standby_words(std::byte* ring, const RingLayout& layout, std::uint32_t die) {
  return reinterpret_cast<StandbyWords*>(ring + layout.mailbox_bytes * layout.depth)[die];
}

std::uint32_t checksum(std::uint32_t key, const void* words, std::size_t count,
                       std::uint32_t first_index) {
  std::uint32_t sum = 0;
  for (std::size_t i = first_index; i < count; ++i) {
    std::uint32_t word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(words) + 4 * i, 4);
    sum += checksum_term(key, static_cast<std::uint32_t>(i), word);
  }
  return sum;
}

StepForm form_of(const StepControl& control) {
  return {.kind = control.kind,
          .row_count = control.row_count,
          .span_count = control.span_count,
          .draft_passes = control.drafting.passes,
          .follows = control.drafting.follows != 0,
          .has_runs = has_runs(control),
          .number = control.number};
}

StepControl outline_of(RowKind kind, std::span<const SpanInput> spans) {
  StepControl control{.kind = kind};
  for (const SpanInput& input : spans) {
    const auto rows = static_cast<std::uint32_t>(input.tokens.size());
    control.spans[control.span_count++] = {.first_row = control.row_count,
                                           .row_count = rows,
                                           .position = input.position,
                                           .state = input.state,
                                           .output_count = input.output_count,
                                           .journal = input.journal,
                                           .replayed = input.replayed,
                                           .unsettled = input.unsettled,
                                           .next_token = input.next_token,
                                           .sampling = input.sampling};
    control.row_count += rows;
    control.output_count += input.output_count;
  }
  control.token_count = control.row_count;
  if (std::ranges::any_of(spans, &SpanInput::follows)) {
    control.drafting = {
        .follows = 1, .passes = std::ranges::min(spans, {}, &SpanInput::draft_passes).draft_passes};
  }
  return control;
}

StepWriter::StepWriter(std::span<std::byte> ring, const RingShape& shape)
    : ring_(ring), shape_(shape), layout_(ring_layout(shape)) {
  require(ring.size() >= ring_bytes(layout_), "the ring is smaller than its layout");
}

void StepWriter::write(std::uint32_t number, RowKind kind, std::span<const SpanInput> spans,
                       std::span<const StateCommand> commands) {
  require(spans.size() <= kMaxSpans, "too many spans");
  require(commands.size() <= kMaxStateCommands, "too many state commands");
  StepControl control = outline_of(kind, spans);
  control.number = number;
  require(kind == RowKind::kPrefill || control.row_count <= kMaxDecodeRows, "too many rows");
  require(control.row_count <= shape_.capacity.step_rows, "too many rows");
  require(control.output_count <= shape_.capacity.step_outputs, "too many outputs");
  require(control.drafting.passes * control.span_count <= kMaxDrafts, "too many drafts");
  for (const StateCommand& command : commands) {
    check_command(command, shape_.capacity);
    control.commands[control.command_count++] = command;
  }
  std::byte* mailbox = ring_.data() + number % layout_.depth * layout_.mailbox_bytes;
  for (std::uint32_t index = 0; index < spans.size(); ++index) {
    check_span(spans[index], kind, shape_);
    write_filters(mailbox, spans[index], index, control);
    control.spans[index].first_page = control.page_count;
    control.page_count += pages_in_use(spans[index], shape_.capacity).size();
  }

  std::byte* lists = put<StepControl>(mailbox, {&control, 1});
  for (const SpanInput& input : spans) lists = put(lists, input.tokens);
  for (const SpanInput& input : spans) lists = put(lists, pages_in_use(input, shape_.capacity));
  const std::uint32_t sum = checksum(control_key(number), mailbox,
                                     control_words(control.row_count, control.page_count), 1);
  std::memcpy(mailbox, &sum, sizeof sum);
}

void StepWriter::write_filters(std::byte* mailbox, const SpanInput& input, std::uint32_t span,
                               StepControl& control) const {
  const std::uint32_t end = control.spans[span].first_row + control.spans[span].row_count;
  const std::uint32_t outputs = input.filters.empty()               ? 0
                                : control.kind == RowKind::kPrefill ? 1
                                                                    : input.output_count;
  for (std::uint32_t output = 0; output < outputs; ++output) {
    const Filter& filter = input.filters[input.filters.size() == 1 ? 0 : output];
    const std::size_t index = filter_index(control, span, end - outputs + output);
    control.filters[index] = {static_cast<std::uint16_t>(filter.adjustments.size()),
                              static_cast<std::uint16_t>(filter.mask.empty() ? 0 : 1)};
    put(mailbox + layout_.adjustments + index * kMaxAdjustments * sizeof(Adjustment),
        filter.adjustments);
    put(mailbox + layout_.masks + index * 4 * layout_.mask_words, filter.mask);
  }
}

StepReader::StepReader(std::span<const std::byte> ring, const RingShape& shape)
    : ring_(ring), last_die_(shape.die_count() - 1), layout_(ring_layout(shape)) {
  require(ring.size() >= ring_bytes(layout_), "the ring is smaller than its layout");
}

const std::byte* StepReader::mailbox(std::uint32_t number) const {
  return ring_.data() + number % layout_.depth * layout_.mailbox_bytes;
}

const StepControl& StepReader::control(std::uint32_t number) const {
  return *reinterpret_cast<const StepControl*>(mailbox(number));
}

std::uint32_t StepReader::newest_step() const {
  std::uint32_t newest = 0;
  for (std::uint32_t i = 0; i < layout_.depth; ++i) newest = std::max(newest, control(i).number);
  return newest;
}

std::optional<StepStatus> StepReader::status(std::uint32_t number, std::uint32_t die) const {
  const auto& mark = reinterpret_cast<const StageMark*>(mailbox(number) + layout_.marks)[die];
  if (__atomic_load_n(&mark.number, __ATOMIC_ACQUIRE) != number) return std::nullopt;
  return mark.status;
}

std::optional<std::span<const Prediction>> StepReader::predictions(std::uint32_t number) const {
  const std::byte* base = mailbox(number);
  const std::uint32_t count = prediction_count(control(number));
  if (count > (layout_.adjustments - layout_.predictions) / sizeof(Prediction)) return std::nullopt;
  const std::span found(reinterpret_cast<const Prediction*>(base + layout_.predictions), count);
  const auto& mark = reinterpret_cast<const StageMark*>(base + layout_.marks)[last_die_];
  if (checksum(hand_off_key(number, last_die_), found.data(), found.size_bytes() / 4) !=
      mark.checksum) {
    return std::nullopt;
  }
  return found;
}

std::optional<std::span<const float>> StepReader::rows(std::uint32_t number) const {
  const std::byte* base = mailbox(number);
  const std::uint64_t count = std::uint64_t{control(number).row_count} * layout_.width;
  if (count > (layout_.predictions - layout_.residual) / sizeof(float)) return std::nullopt;
  const std::span found(reinterpret_cast<const float*>(base + layout_.residual), count);
  const auto& mark = reinterpret_cast<const StageMark*>(base + layout_.marks)[last_die_];
  if (checksum(hand_off_key(number, last_die_), found.data(), count) != mark.checksum) {
    return std::nullopt;
  }
  return found;
}

std::span<const float> StepReader::logits(std::uint32_t number, std::uint32_t output) const {
  const auto* rows = reinterpret_cast<const float*>(mailbox(number) + layout_.logits);
  return {rows + std::size_t{output} * layout_.vocabulary, layout_.vocabulary};
}

void StandbyBoard::set_permit(std::uint32_t die, Permit permit) const {
  std::atomic_ref(words_[die].permit) = permit;
}

std::uint32_t StandbyBoard::ended_order(std::uint32_t die) const {
  return std::atomic_ref(words_[die].ended_order);
}

void call_off_steps(std::span<std::byte> ring, const RingShape& shape) {
  std::atomic_ref(void_until(ring.data(), ring_layout(shape))) =
      StepReader(ring, shape).newest_step();
  const StandbyBoard board(ring, shape);
  for (std::uint32_t die = 0; die < shape.die_count(); ++die) board.set_permit(die, {});
}

}  // namespace diemux::kernels
