#pragma once

#include <cstdint>
#include <optional>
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

// Of a file that is still arriving: nothing until its header has. The offsets are not checked.
std::optional<Header> read_header_so_far(int fd, const std::string& path);

}  // namespace diemux::gguf
