#include "barswap/topology/range.h"

#include <fmt/core.h>

#include "barswap/kernel/text_files.h"

namespace diemux::barswap {

std::string to_text(const Range& range) {
  return fmt::format("{:#x}-{:#x}", range.start, range.end - 1);
}

std::optional<Range> parse_range(std::string_view text) {
  const std::size_t dash = text.find('-');
  if (dash == std::string_view::npos) return std::nullopt;
  const auto first = parse_number(text.substr(0, dash), 16);
  const auto last = parse_number(text.substr(dash + 1), 16);
  if (!first || !last || *last <= *first || *last >= kAddressLimit) return std::nullopt;
  return Range{*first, *last + 1};
}

std::string size_text(std::uint64_t bytes) {
  for (const char* unit : {"B", "KiB", "MiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) return fmt::format("{} {}", bytes, unit);
    bytes /= 1024;
  }
  return fmt::format("{} GiB", bytes);
}

}  // namespace diemux::barswap
