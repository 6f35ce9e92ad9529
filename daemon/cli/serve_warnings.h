#pragma once

#include "model/gguf/file.h"

namespace diemux::cli {

// Says on stderr what `serve` would refuse of a model, beyond what planning it does.
void warn_of_what_serve_refuses(const gguf::File& model);

}  // namespace diemux::cli
