#pragma once

#include <span>
#include <string>

#include "barswap/posix/fd.h"

namespace diemux::owner {

// Opens a .gguf file in or below one of `folders`, and reads nothing. Throws for any other path,
// without saying whether it exists, and for a link that leads out of the folders.
posix::Fd open_in_model_folders(std::span<const std::string> folders, const std::string& path);

}  // namespace diemux::owner
