#pragma once

// Tells from their headers whether a model and a separate MTP head belong together.

#include "model/gguf/file.h"

namespace diemux::hub {

// Whether the model is of a family that has an MTP head, and its file holds none.
bool lacks_head(const gguf::File& model);

// Throws Error unless `head` holds an MTP block, for the architecture and the width of `model`.
void require_head_of(const gguf::File& model, const gguf::File& head);

}  // namespace diemux::hub
