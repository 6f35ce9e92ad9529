#pragma once

// What checkpoints call the tensors of a GGUF file.

#include <string>

#include "model/layout/layout.h"

namespace diemux::convert {

// For a layer's tensor, the name within the layer. For an expert's matrix, within the expert.
std::string checkpoint_name(const layout::Shape& shape, const std::string& kind);

}  // namespace diemux::convert
