#pragma once

#include "model/convert/checkpoint.h"
#include "model/convert/config.h"
#include "model/gguf/metadata.h"

namespace diemux::convert {

// Everything about a checkpoint but its weights.
struct Settings {
  Config config;
  gguf::Metadata metadata;
};

// Throws Error for what cannot be converted exactly. It needs no weight file.
Settings read_settings(const Checkpoint& checkpoint);

}  // namespace diemux::convert
