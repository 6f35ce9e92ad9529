#include "daemon/bench/prompt_file.h"

#include <fmt/core.h>

#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <system_error>

#include "model/json/json.h"
#include "model/text/utf8.h"

namespace diemux::bench {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string prompt_in(const std::string& line) {
  const json::Value value = json::parse(line, json::kEmbeddedLimits);
  const json::Value& prompt = value.contains("prompt") ? value["prompt"] : value;
  if (!prompt.is_string()) throw json::Error(R"(is neither a string nor an object with "prompt")");
  return prompt.get<std::string>();
}

}  // namespace

std::string read_prompt_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string content(kMaxPromptFileBytes + 1, '\0');
  file.read(content.data(), std::ssize(content));
  if (!file.is_open() || file.bad()) {
    throw std::system_error(errno, std::generic_category(), "cannot read " + path);
  }
  content.resize(file.gcount());
  if (content.size() <= kMaxPromptFileBytes) return content;
  throw std::runtime_error(fmt::format("{} is over {} MiB", path, kMaxPromptFileBytes >> 20));
}

std::vector<std::string> parse_prompts(const std::string& path, std::string_view content) {
  if (text::find_invalid_utf8(content) != std::string_view::npos ||
      content.find('\0') != std::string_view::npos) {
    throw std::runtime_error(path + " is not UTF-8 text; save it as that");
  }
  if (content.starts_with(kByteOrderMark)) content.remove_prefix(kByteOrderMark.size());
  std::vector<std::string> prompts;
  std::istringstream lines{std::string(content)};
  std::size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (line.ends_with('\r')) line.pop_back();
    if (line.find_first_not_of(" \t") == std::string::npos) continue;
    try {
      prompts.push_back(path.ends_with(".jsonl") ? prompt_in(line) : line);
    } catch (const json::Error& error) {
      throw std::runtime_error(fmt::format("{}: line {} {}", path, number, error.what()));
    }
  }
  if (prompts.empty()) throw std::runtime_error(path + " has no prompt");
  return prompts;
}

}  // namespace diemux::bench
