#pragma once

// The tokens with which a model of code is asked for the middle of a file.

#include <optional>
#include <vector>

#include "model/text/tokenizer.h"

namespace diemux::service {

struct InfillMarkers {
  text::Token prefix;
  text::Token suffix;
  text::Token middle;
  // A model that was trained on whole repositories has these two.
  std::optional<text::Token> repository;
  std::optional<text::Token> file;
  std::vector<text::Token> ends;  // They end the middle, besides the model's stop tokens.
};

// Nothing if the vocabulary has none in a known spelling.
std::optional<InfillMarkers> find_infill_markers(const text::Tokenizer& tokenizer);

}  // namespace diemux::service
