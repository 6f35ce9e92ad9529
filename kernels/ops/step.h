#pragma once

// A step as it lies in the host memory that the server and all dies of a model share.
//
// Steps are numbered from 1 and pass through the stages in order. Step n uses mailbox n % depth.
// A stage is one die, or several ranks that run it together: see exchange.h. Dies are numbered
// through the stages, and only a stage's last one writes a residual or predictions.
// Each die counts the steps that it has run, so that launching one takes no argument. It reads the
// control block and the residual, checks both, computes, overwrites the residual (or writes the
// predictions), and writes its mark last.

#include <cstdint>

#include "kernels/ops/portable.h"
#include "kernels/ops/sampling.h"

namespace diemux::kernels {

inline constexpr std::uint32_t kMaxStages = 16;  // And the most dies.
inline constexpr std::uint32_t kMaxSpans = 8;
inline constexpr std::uint32_t kMaxDecodeRows = 8;
// The most tokens that a drafter guesses in one step, for all spans together.
inline constexpr std::uint32_t kMaxDrafts = kMaxDecodeRows - 1;
static_assert(kMaxSpans == kMaxDecodeRows, "lists for each span serve decode rows too");
inline constexpr std::uint32_t kMaxStateCommands = 16;
inline constexpr std::uint32_t kPageTokens = 256;

constexpr std::uint32_t pages_for(std::uint64_t tokens) {
  return static_cast<std::uint32_t>((tokens + kPageTokens - 1) / kPageTokens);
}

// Prompt rows and generated rows take different kernels, and never share a step.
enum class RowKind : std::uint32_t { kPrefill, kDecode };

// Consecutive rows of one sequence. A sequence has at most one span in a step.
//
// A generated row may hold a guess, which a recurrent state could not forget. So the state stops
// before such rows, and their inputs go into a journal. A later span replays those that were right.
struct Span {
  std::uint32_t first_row;
  std::uint32_t row_count;
  std::uint32_t position;      // Of the first row.
  std::uint32_t state;         // The sequence's entry in the pool of recurrent states.
  std::uint32_t first_page;    // Where the sequence's page ids start in the step's page list.
  std::uint32_t output_count;  // This many last rows get a prediction, in the order of the spans.
  std::uint32_t journal;       // Another entry in that pool.
  std::uint32_t replayed;      // The state lacks this many rows before the span's first,
  std::uint32_t unsettled;     // and will lack this many before its end.
  std::uint32_t next_token;    // For a drafter, if the last row has no output.
  Sampling sampling;
};

// What narrows one prediction. The lists lie elsewhere in the mailbox, at the same index.
struct FilterSizes {
  std::uint16_t adjustment_count;
  std::uint16_t has_mask;
};

// What the last stage's drafter does once the model has predicted: see drafting.h.
struct Drafting {
  std::uint32_t follows;  // It takes in the step's rows,
  std::uint32_t passes;   // and then guesses this many tokens for each span.
  // The rest is zero in the mailbox, and the die keeps it in its own copy.
  std::uint32_t pass;
  std::uint32_t first_prediction;
  std::uint32_t draw_shift;            // Added to a row's position when a token is drawn.
  std::uint8_t last_right[kMaxSpans];  // The row of each span from which the guesses go on.
};

enum class StateAction : std::uint16_t {
  kCopyPage,   // In every Attention without a window.
  kCopyState,  // In every DeltaNet and window. A snapshot is taken and restored so.
};

// Commands run in order, before the step's rows. A step may hold commands alone.
struct StateCommand {
  StateAction action;
  std::uint16_t from;
  std::uint16_t to;
};

// Followed in memory by token_count 32-bit tokens, then page_count 16-bit page ids. A span lists
// the pages for its positions from 0 to its last row, and for the drafter's passes.
struct StepControl {
  std::uint32_t checksum;  // Of the words after this one, through the page ids, by control_key().
  std::uint32_t number;
  RowKind kind;
  std::uint32_t row_count;
  std::uint32_t span_count;
  std::uint32_t output_count;
  std::uint32_t command_count;
  std::uint32_t token_count;  // The same as row_count, until a drafter changes that.
  std::uint32_t page_count;
  Drafting drafting;
  Span spans[kMaxSpans];
  FilterSizes filters[kMaxSpans];
  StateCommand commands[kMaxStateCommands];
};

// What a die must be told to launch a step, since only the step itself reads the control block.
struct StepForm {
  RowKind kind = RowKind::kPrefill;
  std::uint32_t row_count = 0;
  std::uint32_t span_count = 0;
  std::uint32_t draft_passes = 0;
  bool follows = false;
  bool has_runs = false;
  std::uint32_t number = 0;  // Only for simulated faults: a die counts for itself.

  bool operator==(const StepForm&) const = default;
};

// A stage that finds anything wrong computes nothing and still writes its mark.
enum class StepStatus : std::uint32_t {
  kOk,
  kBadControl,      // Stale or damaged.
  kBadHandOff,      // The residual was stale or damaged.
  kUpstreamFailed,  // The stage before reported a failure.
  kDismissed,       // Never in a mark: there was no step to run. See standby.h.
  kBadExchange,     // What another rank sent was damaged.
  kRankFailed,      // Another rank reported a failure, or the host called the step off.
  kRankSilent,      // Another rank sent nothing in time.
};

struct alignas(64) StageMark {
  StepStatus status;
  std::uint32_t checksum;  // Of the residual rows, or of the predictions, by hand_off_key().
  std::uint32_t number;    // Written last: the step is done here once this is its number.
};

// Byte offsets in the ring. The control block starts each mailbox.
struct RingLayout {
  std::uint64_t mailbox_bytes;
  std::uint64_t marks;     // StageMark[kMaxStages], one for each die
  std::uint64_t residual;  // float[step_rows][width], if any stage hands it on
  std::uint64_t
      predictions;  // Prediction[step_outputs + kMaxDrafts]: the model's, then the drafter's
  std::uint64_t adjustments;  // Adjustment[kMaxSpans][kMaxAdjustments]
  std::uint64_t masks;        // uint32[kMaxSpans][mask_words]; a set bit allows a token
  std::uint64_t logits;       // float[vocabulary] for each prediction, if has_logits
  std::uint32_t depth;
  std::uint32_t control_bytes;  // The most that a control block with its lists can take.
  std::uint32_t width;
  std::uint32_t vocabulary;
  std::uint32_t mask_words;
  std::uint32_t has_logits;
};

// Whether generated rows depend on each other, or on a journal.
DIEMUX_PORTABLE bool has_runs(const StepControl& control) {
  bool found = false;
  for (std::uint32_t s = 0; s < control.span_count && s < kMaxSpans; ++s) {
    const Span& span = control.spans[s];
    found = found || span.row_count > 1 || span.replayed > 0 || span.unsettled > 0;
  }
  return found && control.kind == RowKind::kDecode;
}

// Each generated row has a filter of its own, and a prompt's rows share their span's.
DIEMUX_PORTABLE std::uint32_t filter_index(const StepControl& control, std::uint32_t span,
                                           std::uint32_t row) {
  if (control.kind == RowKind::kPrefill) return span;
  return control.drafting.pass > 0 ? control.drafting.last_right[span] : row;
}

DIEMUX_PORTABLE std::uint32_t control_words(std::uint32_t row_count, std::uint32_t page_count) {
  return sizeof(StepControl) / 4 + row_count + (page_count + 1) / 2;
}

// A checksum is the wrapping sum of its words' terms, so threads can share the work. Each term is
// a bijection of its word: no single damaged word goes unseen. `index` counts from the start of
// the control block, the residual or the predictions.
DIEMUX_PORTABLE std::uint32_t checksum_term(std::uint32_t key, std::uint32_t index,
                                            std::uint32_t word) {
  std::uint32_t bits = word ^ (key + index * 0x9E3779B9U);
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU;
  return bits ^ (bits >> 13);
}

DIEMUX_PORTABLE std::uint32_t hand_off_key(std::uint32_t step_number, std::uint32_t from_stage) {
  return (step_number * (kMaxStages + 1) + from_stage) * 0xC2B2AE35U;
}

DIEMUX_PORTABLE std::uint32_t control_key(std::uint32_t step_number) {
  return hand_off_key(step_number, kMaxStages);
}

}  // namespace diemux::kernels
