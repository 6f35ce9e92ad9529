#pragma once

#include <string>

#include "model/gguf/file.h"

namespace diemux::cli {

// Opens a --model argument for a command that runs in one process, pulling it if need be. Root
// parses nothing, so a process that is root becomes the service account here, for good.
gguf::File open_model(const std::string& model, bool update = false);

}  // namespace diemux::cli
