#pragma once

// The small text files through which the kernel talks.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace diemux::barswap {

inline constexpr std::size_t kMaxTextBytes = std::size_t{64} << 20;

// Without trailing white space. Nothing if it cannot be read; throws if it is over the limit.
std::optional<std::string> read_text(const std::filesystem::path& path);

// One write to an existing file. Throws std::system_error.
void write_text(const std::filesystem::path& path, std::string_view text);

// The parts between separators, less the empty ones.
std::vector<std::string_view> split(std::string_view text, char separator);

// The word that follows the first `label` in `text`, or empty.
std::string_view word_after(std::string_view text, std::string_view label);

// All of `text` as a number. In base 16, "0x" is optional.
std::optional<std::uint64_t> parse_number(std::string_view text, int base = 10);

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// With "?" for all but printable ASCII: for text from elsewhere that will reach a terminal.
std::string printable(std::string_view text);

// False, too, where we may not look.
bool is_present(const std::filesystem::path& path);

// The kernel's ring buffer, or nothing without the privilege to read it.
std::optional<std::string> read_kernel_log();

}  // namespace diemux::barswap
