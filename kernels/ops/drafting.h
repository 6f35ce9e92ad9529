#pragma once

// How the last stage runs its drafter. It rewrites its own copy of the control block, and runs the
// drafter's operations on that as on any step. The drafter keeps its keys and states under the
// sequence's own page and state ids, so it needs no books of its own.
//
// First it follows: it takes in the step's rows, and predicts nothing. Then each pass guesses one
// token for each span, going on from the span's last row that held a right token.
//
// An MTP head looks ahead: its row at a position holds the next position's token.

#include "kernels/ops/step.h"

namespace diemux::kernels {

DIEMUX_PORTABLE void begin_following(StepControl& control, std::uint32_t* tokens,
                                     const Prediction* predictions, bool looks_ahead) {
  const bool is_decode = control.kind == RowKind::kDecode;
  for (std::uint32_t s = 0; s < control.span_count; ++s) {
    Span& span = control.spans[s];
    const std::uint32_t end = span.first_row + span.row_count;
    const std::uint32_t first_output = end - span.output_count;
    std::uint32_t last = end - 1;
    if (span.output_count > 0) {
      if (is_decode) last = first_output;
      while (last + 1 < end && predictions[last - first_output].chosen.token == tokens[last + 1]) {
        ++last;
      }
      span.next_token = predictions[last - first_output].chosen.token;
    }
    control.drafting.last_right[s] = static_cast<std::uint8_t>(last);
    for (std::uint32_t row = span.first_row; looks_ahead && row <= last; ++row) {
      tokens[row] = row == last ? span.next_token : tokens[row + 1];
    }
    predictions += span.output_count;
    span.output_count = 0;
  }
  control.drafting.first_prediction = control.output_count;
  control.output_count = 0;
}

DIEMUX_PORTABLE void begin_pass(StepControl& control, std::uint32_t* tokens,
                                const Prediction* predictions, bool looks_ahead) {
  Drafting& drafting = control.drafting;
  const bool is_first = drafting.pass++ == 0;
  for (std::uint32_t s = 0; s < control.span_count; ++s) {
    Span& span = control.spans[s];
    const std::uint32_t settled = span.position + span.row_count - span.unsettled;
    if (is_first) {
      span.position += drafting.last_right[s] - span.first_row + (looks_ahead ? 0 : 1);
      tokens[s] = span.next_token;
      // The row's penalties are nearly right for the tokens after it, but its mask is not.
      control.filters[drafting.last_right[s]].has_mask = 0;
    } else {
      ++span.position;
      tokens[s] = predictions[drafting.first_prediction + s].chosen.token;
    }
    span.first_row = s;
    span.row_count = span.output_count = 1;
    span.replayed = span.position > settled ? span.position - settled : 0;
    span.unsettled = span.replayed + 1;
    span.sampling.wants_logprob = span.sampling.top_logprobs = 0;
  }
  drafting.first_prediction += control.output_count;
  drafting.draw_shift = looks_ahead ? 1 : 0;
  control.row_count = control.output_count = control.span_count;
}

}  // namespace diemux::kernels
