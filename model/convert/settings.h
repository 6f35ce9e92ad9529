#pragma once

#include <cstdint>
#include <vector>

#include "model/convert/checkpoint.h"
#include "model/gguf/metadata.h"
#include "model/layout/layout.h"

namespace diemux::convert {

// Everything about a checkpoint but its weights.
struct Settings {
  layout::Shape shape;
  gguf::Metadata metadata;
  std::vector<std::uint64_t> verdict_tokens;  // "yes" and "no", if a decoder reranks.
};

// Throws Error for what cannot be converted exactly. It needs no weight file.
Settings read_settings(const Checkpoint& checkpoint);

}  // namespace diemux::convert
