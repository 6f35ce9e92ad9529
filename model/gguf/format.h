#pragma once

// What the reader and the writer both know about the format.

#include <bit>
#include <cstdint>
#include <string_view>

namespace diemux::gguf {

static_assert(std::endian::native == std::endian::little, "numbers are copied as they are stored");

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr std::uint32_t kVersion = 3;
inline constexpr std::uint32_t kDefaultAlignment = 32;
inline constexpr std::string_view kAlignmentKey = "general.alignment";

constexpr std::uint64_t padding(std::uint64_t bytes, std::uint64_t alignment) {
  return (alignment - bytes % alignment) % alignment;
}

}  // namespace diemux::gguf
