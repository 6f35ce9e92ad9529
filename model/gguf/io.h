#pragma once

// Whole reads and writes, for everything that handles model files. `path` is for error messages.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace diemux::gguf {

// Throws unless `fd` is a regular file.
std::uint64_t file_bytes(int fd, const std::string& path);
void read_exactly(int fd, const std::string& path, std::uint64_t offset, std::span<std::byte> out);
void write_exactly(int fd, const std::string& path, std::uint64_t offset,
                   std::span<const std::byte> bytes);
// Throws, with the numbers, unless the file's disk has room for `bytes` more.
void require_space(int fd, const std::string& path, std::uint64_t bytes);

// Why a file that begins with `start` is not a model, if it is one of the things that a failed
// download leaves. Otherwise empty.
std::string_view explain_impostor(std::string_view start);

// Text from a file or a server, made safe to put in a message: short and without control codes.
std::string printable(std::string_view text);

}  // namespace diemux::gguf
