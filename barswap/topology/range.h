#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace diemux::barswap {

inline constexpr std::uint64_t kMiB = std::uint64_t{1} << 20;
inline constexpr std::uint64_t kGiB = std::uint64_t{1} << 30;

// Physical addresses from `start` up to, but without, `end`.
struct Range {
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - start; }
  bool overlaps(const Range& other) const { return start < other.end && other.start < end; }
  bool covers(const Range& other) const { return start <= other.start && other.end <= end; }
  bool operator==(const Range&) const = default;
};

// x86-64 has no physical address beyond this.
inline constexpr std::uint64_t kAddressLimit = std::uint64_t{1} << 52;

// As the kernel writes ranges: in hexadecimal, first byte to last, "0xe0000000-0xefffffff".
std::string to_text(const Range& range);
std::optional<Range> parse_range(std::string_view text);

// "16 GiB", "96 MiB", "256 B": in the largest unit that divides it.
std::string size_text(std::uint64_t bytes);

}  // namespace diemux::barswap
