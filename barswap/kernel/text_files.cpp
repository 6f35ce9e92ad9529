#include "barswap/kernel/text_files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/klog.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "barswap/posix/fd.h"

namespace diemux::barswap {
namespace {
constexpr std::string_view kSpace = " \t\r\n";
}

std::optional<std::string> read_text(const std::filesystem::path& path) {
  const posix::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string text;
  std::array<char, 4096> block{};
  while (const ssize_t count = ::read(file.get(), block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return std::nullopt;
    text.append(block.data(), count);
    if (text.size() > kMaxTextBytes) {
      throw std::runtime_error(
          fmt::format("{} is larger than {} MiB", path.string(), kMaxTextBytes >> 20));
    }
  }
  text.erase(text.find_last_not_of(kSpace) + 1);
  return text;
}

void write_text(const std::filesystem::path& path, std::string_view text) {
  const posix::Fd file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file || ::write(file.get(), text.data(), text.size()) < 0) {
    posix::throw_errno("cannot write " + path.string());
  }
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::string_view word_after(std::string_view text, std::string_view label) {
  const std::size_t at = text.find(label);
  if (at == std::string_view::npos) return {};
  text.remove_prefix(std::min(text.find_first_not_of(" \t", at + label.size()), text.size()));
  return text.substr(0, text.find_first_of(kSpace));
}

std::optional<std::uint64_t> parse_number(std::string_view text, int base) {
  if (base == 16 && (text.starts_with("0x") || text.starts_with("0X"))) text.remove_prefix(2);
  std::uint64_t value = 0;
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value, base);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

std::string printable(std::string_view text) {
  std::string result(text);
  std::replace_if(result.begin(), result.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
  return result;
}

bool is_present(const std::filesystem::path& path) {
  return ::access(path.c_str(), F_OK) == 0;
}

std::optional<std::string> read_kernel_log() {
  constexpr int kReadAll = 3;
  constexpr int kBufferSize = 10;
  const int size = ::klogctl(kBufferSize, nullptr, 0);
  if (size <= 0) return std::nullopt;
  // Each line gains a level and a time stamp on the way out.
  std::string log(std::min<std::size_t>(2 * static_cast<std::size_t>(size), kMaxTextBytes), '\0');
  const int count = ::klogctl(kReadAll, log.data(), static_cast<int>(log.size()));
  if (count < 0) return std::nullopt;
  log.resize(count);
  return log;
}

}  // namespace diemux::barswap
