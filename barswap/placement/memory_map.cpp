#include "barswap/placement/memory_map.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <set>

#include "barswap/kernel/text_files.h"

namespace diemux::barswap {
namespace {

constexpr std::string_view kBusPrefix = "PCI Bus ";

std::set<std::size_t> movable_root_ports(const Board& board) {
  std::set<std::size_t> ports;
  for (const Die& die : board.dies) {
    if (board.obstacle_to_takeover(die).empty()) ports.insert(board.root_port_of(die.device));
  }
  return ports;
}

std::string root_bus(const Board& board) {
  if (board.dies.empty()) return "0000:00";
  return board.devices[board.root_port_of(board.dies[0].device)].bus();
}

// The names that /proc/iomem gives to the windows which the module would move.
std::set<std::string> movable_names(const Board& board) {
  const std::set<std::size_t> ports = movable_root_ports(board);
  std::set<std::string> names = {"bar_swap slot", "bar_swap low range"};
  for (const PciDevice& device : board.devices) {
    if (device.parent && ports.contains(*device.parent)) {
      names.insert(std::string(kBusPrefix) + device.bus());
    }
  }
  return names;
}

// Firmware may mark a whole window as reserved, which is no claim on its inside.
void drop_claims_around_windows(MemoryMap& map) {
  std::erase_if(map.claims, [&](const Claim& claim) {
    return claim.owner != "System RAM" &&
           std::any_of(map.root_windows.begin(), map.root_windows.end(), [&](const Range& window) {
             return claim.range.covers(window) && claim.range != window;
           });
  });
}

// The range in the line's "[mem 0x...-0x... flags]".
std::optional<Range> memory_range_in(std::string_view line) {
  const std::string_view word = word_after(line, "[mem ");
  return parse_range(word.substr(0, word.find(']')));
}

void claim_devices(const Board& board, MemoryMap& map) {
  const std::set<std::size_t> movable = movable_root_ports(board);
  for (std::size_t index = 0; index < board.devices.size(); ++index) {
    const PciDevice& device = board.devices[index];
    if (device.parent) continue;
    for (const Bar& bar : device.bars) {
      const std::uint64_t alignment = bar.address & -bar.address;
      const std::uint64_t guess = std::min(alignment, (bar.prefetchable ? 256 : 16) * kMiB);
      map.claims.push_back(
          {{bar.address, bar.address + (bar.size ? bar.size : guess)}, device.address});
    }
    if (movable.contains(index)) continue;
    for (const Range& window : device.windows) map.claims.push_back({window, device.address});
  }
}

// Under pci=nommconf the kernel does not record where the chipset maps configuration space.
void claim_configuration_space(MemoryMap& map) {
  struct Allocation {
    std::uint64_t base;
    std::uint16_t segment;
    std::uint8_t first_bus, last_bus;
    std::uint32_t reserved;
  };
  constexpr int kHeaderBytes = 44;
  std::ifstream table("/sys/firmware/acpi/tables/MCFG", std::ios::binary);
  table.ignore(kHeaderBytes);
  Allocation entry{};
  while (table.read(reinterpret_cast<char*>(&entry), sizeof(entry))) {
    map.claims.push_back(
        {{entry.base + entry.first_bus * kMiB, entry.base + (entry.last_bus + 1) * kMiB},
         "PCI configuration space"});
  }
}

}  // namespace

std::vector<Range> MemoryMap::free_ranges() const {
  std::vector<Range> free = root_windows;
  for (const Claim& claim : claims) {
    std::vector<Range> left;
    for (const Range& range : free) {
      const Range before{range.start, std::min(range.end, claim.range.start)};
      const Range after{std::max(range.start, claim.range.end), range.end};
      if (before.start < before.end) left.push_back(before);
      if (after.start < after.end) left.push_back(after);
    }
    free = std::move(left);
  }
  std::sort(free.begin(), free.end(), [](Range a, Range b) { return a.start < b.start; });
  return free;
}

MemoryMap map_from_iomem(const Board& board, std::string_view iomem) {
  const std::string window_name = std::string(kBusPrefix) + root_bus(board);
  const std::set<std::string> movable = movable_names(board);
  MemoryMap map;
  std::size_t movable_depth = std::string_view::npos;
  for (const std::string_view line : split(iomem, '\n')) {
    const std::size_t depth = line.find_first_not_of(' ');
    const std::size_t colon = line.find(" : ");
    if (colon == std::string_view::npos || depth >= colon || depth > movable_depth) continue;
    movable_depth = std::string_view::npos;
    const std::optional<Range> range = parse_range(line.substr(depth, colon - depth));
    const std::string name(line.substr(colon + 3));
    if (!range) continue;
    if (name == window_name) {
      map.root_windows.push_back(*range);
    } else if (movable.contains(name)) {
      movable_depth = depth;
    } else {
      map.claims.push_back({*range, name});
    }
  }
  drop_claims_around_windows(map);
  return map;
}

MemoryMap map_from_boot_log(const Board& board, std::string_view log) {
  // A saved log may span several boots.
  const std::size_t boot = log.rfind("Linux version ");
  if (boot != std::string_view::npos) log.remove_prefix(boot);
  const std::string window_label = "pci_bus " + root_bus(board) + ": root bus resource";
  MemoryMap map;
  for (const std::string_view line : split(log, '\n')) {
    const std::optional<Range> range = memory_range_in(line);
    if (!range) continue;
    if (contains(line, window_label)) {
      // Without the word, it is the kernel's stand-in for windows that it ignored.
      if (contains(line, " window]")) map.root_windows.push_back(*range);
    } else if (contains(line, "BIOS-e820:")) {
      map.claims.push_back({*range, contains(line, "] usable") ? "System RAM" : "firmware"});
    } else if (contains(line, "has been reserved")) {
      map.claims.push_back({*range, "firmware"});
    }
  }
  drop_claims_around_windows(map);
  claim_devices(board, map);
  return map;
}

MemoryMap read_memory_map(const Board& board) {
  MemoryMap map = map_from_iomem(board, read_text("/proc/iomem").value_or(""));
  claim_configuration_space(map);
  return map;
}

}  // namespace diemux::barswap
