#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/gguf/file.h"

namespace diemux::gguf {

// What one file says about itself.
struct Header {
  Metadata metadata;
  std::vector<Tensor> tensors;
};

// Parses and checks a file's header, and takes the memory that it needs from `budget_bytes`.
Header read_header(int fd, const std::string& path, std::uint64_t& budget_bytes);

}  // namespace diemux::gguf
