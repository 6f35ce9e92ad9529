#pragma once

// The host's access to the ring of mailboxes that step.h describes.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "kernels/ops/program.h"
#include "kernels/ops/standby.h"
#include "kernels/ops/step.h"

namespace diemux::kernels {

struct RingShape {
  Capacity capacity;
  std::uint32_t stage_count = 1;
  std::uint32_t width = 0;
  std::uint32_t vocabulary = 0;
  std::uint32_t depth = 1;  // The most steps in flight.
  bool has_logits = false;
  std::uint32_t ranks = 1;  // Of each stage.

  std::uint32_t die_count() const { return stage_count * ranks; }
};

RingLayout ring_layout(const RingShape& shape);
// A whole number of memory pages. Ranks need postboxes too, which only the last two count.
std::uint64_t ring_bytes(const RingLayout& layout);
std::uint64_t ring_bytes(const RingShape& shape);
std::uint64_t ring_bytes(const RingLayout& layout, const Program& program);
StandbyWords& standby_words(std::byte* ring, const RingLayout& layout, std::uint32_t die);
// No rank waits for another in the steps up to this number.
std::uint32_t& void_until(std::byte* ring, const RingLayout& layout);
// The inboxes are for dies that have no VRAM in which to keep one.
Postboxes postboxes(std::byte* ring, const RingLayout& layout, const Program& program);

// The most bytes that a control block and its lists take.
std::uint32_t max_control_bytes(const Capacity& capacity);

std::uint32_t checksum(std::uint32_t key, const void* words, std::size_t count,
                       std::uint32_t first_index = 0);

inline std::span<const Span> spans_of(const StepControl& control) {
  return {control.spans, std::min(control.span_count, kMaxSpans)};
}

inline std::uint32_t prediction_count(const StepControl& control) {
  return control.output_count + control.drafting.passes * control.span_count;
}

StepForm form_of(const StepControl& control);

struct Filter {
  std::span<const Adjustment> adjustments;
  std::span<const std::uint32_t> mask;  // Empty, or mask_words long.
};

// One sequence's part of a step.
struct SpanInput {
  std::span<const std::uint32_t> tokens;
  std::uint32_t position = 0;
  std::uint32_t state = 0;
  std::span<const std::uint16_t> pages;  // At least those up to the last token or draft.
  std::uint32_t output_count = 0;
  Sampling sampling;
  // None, or one for all outputs; or, for generated rows, one for each.
  std::span<const Filter> filters;

  // As in Span.
  std::uint32_t journal = 0;
  std::uint32_t replayed = 0;
  std::uint32_t unsettled = 0;
  std::uint32_t next_token = 0;
  // The drafter follows if any span asks, and makes as many passes as all of them do.
  bool follows = false;
  std::uint32_t draft_passes = 0;
};

// A step's control block without its number, commands, filters and pages. Takes at most kMaxSpans.
StepControl outline_of(RowKind kind, std::span<const SpanInput> spans);

// The side of the ring on which steps enter. Allocates nothing.
class StepWriter {
 public:
  StepWriter(std::span<std::byte> ring, const RingShape& shape);

  // Fills the mailbox of step `number`, whose previous step must have left every stage. Throws
  // std::invalid_argument for anything out of range: the dies trust a step whose checksum holds.
  void write(std::uint32_t number, RowKind kind, std::span<const SpanInput> spans,
             std::span<const StateCommand> commands = {});

 private:
  void write_filters(std::byte* mailbox, const SpanInput& input, std::uint32_t span,
                     StepControl& control) const;

  std::span<std::byte> ring_;
  RingShape shape_;
  RingLayout layout_;
};

// The side on which results leave. Needs no slot, and allocates nothing.
class StepReader {
 public:
  StepReader(std::span<const std::byte> ring, const RingShape& shape);

  // Of a step that has been written, until its mailbox is used again.
  const StepControl& control(std::uint32_t number) const;

  // The highest number that any mailbox holds.
  std::uint32_t newest_step() const;

  // Nothing while `die` has not finished step `number`.
  std::optional<StepStatus> status(std::uint32_t number, std::uint32_t die) const;

  // Of a step that the last stage has finished: the model's, then the drafter's, pass by pass.
  // Nothing if they fail their checksum.
  std::optional<std::span<const Prediction>> predictions(std::uint32_t number) const;
  // In their place, if the model returns its rows.
  std::optional<std::span<const float>> rows(std::uint32_t number) const;
  std::span<const float> logits(std::uint32_t number, std::uint32_t output) const;

 private:
  const std::byte* mailbox(std::uint32_t number) const;

  std::span<const std::byte> ring_;
  std::uint32_t last_die_;
  RingLayout layout_;
};

// The host's side of standby.h. Needs no slot.
class StandbyBoard {
 public:
  StandbyBoard(std::span<std::byte> ring, const RingShape& shape)
      : words_(&standby_words(ring.data(), ring_layout(shape), 0)) {}

  // After the control blocks that it permits.
  void set_permit(std::uint32_t die, Permit permit) const;
  std::uint32_t ended_order(std::uint32_t die) const;

 private:
  StandbyWords* words_;
};

// Ends every wait for a step, or for a rank within one of the steps written so far.
void call_off_steps(std::span<std::byte> ring, const RingShape& shape);

}  // namespace diemux::kernels
