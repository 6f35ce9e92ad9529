#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace diemux::bench {

inline constexpr std::size_t kMaxPromptFileBytes = std::size_t{16} << 20;

// Throws std::runtime_error, naming the file.
std::string read_prompt_file(const std::string& path);

// Each line that is not blank is a prompt. If `path` ends in .jsonl, the line is a JSON string, or
// an object that has one as "prompt". Throws std::runtime_error, naming the line.
std::vector<std::string> parse_prompts(const std::string& path, std::string_view content);

}  // namespace diemux::bench
