#pragma once

// PCI devices as libpci reports them. Nothing here writes to a device or reads behind a BAR.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "barswap/topology/range.h"

namespace diemux::barswap {

struct DeviceId {
  std::uint16_t vendor = 0;
  std::uint16_t device = 0;
  bool operator==(const DeviceId&) const = default;
};

inline constexpr DeviceId kK80{0x10de, 0x102d};

// "10de:102d"
std::string to_text(const DeviceId& id);
std::optional<DeviceId> parse_device_id(std::string_view text);

// A memory BAR that has an address.
struct Bar {
  int index = 0;
  std::uint64_t address = 0;
  std::uint64_t size = 0;  // 0 in a dump, which does not show sizes.
  bool is_64_bit = false;
  bool prefetchable = false;
};

struct Link {
  int generation = 0;
  int lanes = 0;
};

struct PciDevice {
  std::string address;  // "0000:03:00.0"
  DeviceId id;
  std::uint16_t device_class = 0;
  std::optional<std::size_t> parent;  // The bridge above it, by position in the list.
  std::vector<Bar> bars;
  std::string driver;

  // From configuration space, so not at PciDetail::kCached.
  bool answers = true;
  bool powered_off = false;  // In D3cold, so it was not read.
  std::optional<Link> link;
  std::vector<Range> windows;  // A bridge's open memory windows.

  bool is_bridge() const { return device_class == 0x0604; }
  std::string bus() const { return address.substr(0, address.rfind(':')); }
};

enum class PciDetail {
  kCached,       // What the kernel remembers; no device is read.
  kConfigSpace,  // Links need root.
};

// In address order. Empty where the machine hides PCI.
std::vector<PciDevice> read_pci_devices(PciDetail detail);

// The same from the output of `lspci -xxx`. Throws if the file is not that.
std::vector<PciDevice> read_pci_dump(const std::filesystem::path& path);

}  // namespace diemux::barswap
