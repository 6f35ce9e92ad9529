#include "barswap/topology/pci.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <map>
#include <memory>
#include <stdexcept>
#include <tuple>

#include "barswap/kernel/text_files.h"

extern "C" {
#include <pci/pci.h>
}

namespace diemux::barswap {
namespace {

const std::filesystem::path kSysfsDevices = "/sys/bus/pci/devices";
constexpr std::size_t kMaxDevices = 4096;
constexpr pciaddr_t kResourceUnset = 0x20000000;  // The kernel's IORESOURCE_UNSET.

// libpci's own handler would end the process. Only this spelling of noreturn is part of the type.
__attribute__((noreturn)) void throw_libpci_error(char* format, ...) {
  std::array<char, 256> message{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message.data(), message.size(), format, arguments);
  va_end(arguments);
  throw std::runtime_error(message.data());
}

void ignore_libpci_warning(char* /*format*/, ...) {}

using Access = std::unique_ptr<pci_access, void (*)(pci_access*)>;

// The method is always named, so that libpci never falls back to raw port I/O.
Access open_access(pci_access_type method, std::string dump_path = "") {
  Access access(pci_alloc(), pci_cleanup);
  access->method = method;
  access->error = throw_libpci_error;
  access->warning = ignore_libpci_warning;
  std::string parameter = "dump.name";
  pci_set_param(access.get(), parameter.data(), dump_path.data());
  pci_init(access.get());
  pci_scan_bus(access.get());
  return access;
}

std::vector<pci_dev*> in_address_order(const Access& access) {
  std::vector<pci_dev*> devices;
  for (pci_dev* dev = access->devices; dev != nullptr; dev = dev->next) devices.push_back(dev);
  if (devices.size() > kMaxDevices) {
    throw std::runtime_error(fmt::format("there are more than {} PCI devices", kMaxDevices));
  }
  std::sort(devices.begin(), devices.end(), [](const pci_dev* a, const pci_dev* b) {
    return std::tie(a->domain, a->bus, a->dev, a->func) <
           std::tie(b->domain, b->bus, b->dev, b->func);
  });
  return devices;
}

PciDevice describe(pci_dev* dev, int more_fields) {
  pci_fill_info(dev, PCI_FILL_IDENT | PCI_FILL_CLASS | PCI_FILL_BASES | more_fields);
  PciDevice device{
      .address = fmt::format("{:04x}:{:02x}:{:02x}.{}", dev->domain, dev->bus, dev->dev, dev->func),
      .id = {dev->vendor_id, dev->device_id},
      .device_class = dev->device_class};
  for (int index = 0; index < 6; ++index) {
    const pciaddr_t base = dev->base_addr[index];
    const pciaddr_t address = base & PCI_ADDR_MEM_MASK;
    if (address == 0 || address >= kAddressLimit || (base & PCI_BASE_ADDRESS_SPACE_IO) != 0 ||
        (dev->flags[index] & kResourceUnset) != 0) {
      continue;
    }
    device.bars.push_back({index, address, dev->size[index],
                           (base & PCI_BASE_ADDRESS_MEM_TYPE_64) != 0,
                           (base & PCI_BASE_ADDRESS_MEM_PREFETCH) != 0});
  }
  return device;
}

void add_window(PciDevice& bridge, std::uint64_t base_and_limit, std::uint64_t base_top,
                std::uint64_t limit_top) {
  const std::uint64_t first = base_top << 32 | (base_and_limit & 0xfff0) << 16;
  const std::uint64_t last = limit_top << 32 | (base_and_limit & 0xfff00000) | 0xfffff;
  if (first != 0 && first < last && last < kAddressLimit) {
    bridge.windows.push_back({first, last + 1});
  }
}

void read_config_space(pci_dev* dev, PciDevice& device) {
  device.answers = pci_read_word(dev, PCI_VENDOR_ID) != 0xffff;
  if (!device.answers) return;
  if (const pci_cap* express = pci_find_cap(dev, PCI_CAP_ID_EXP, PCI_CAP_NORMAL)) {
    const int status = pci_read_word(dev, static_cast<int>(express->addr) + PCI_EXP_LNKSTA);
    const Link link{status & PCI_EXP_LNKSTA_SPEED, (status & PCI_EXP_LNKSTA_WIDTH) >> 4};
    if (status != 0xffff && link.lanes > 0) device.link = link;
  }
  if (!device.is_bridge()) return;
  add_window(device, pci_read_long(dev, PCI_MEMORY_BASE), 0, 0);
  add_window(device, pci_read_long(dev, PCI_PREF_MEMORY_BASE),
             pci_read_long(dev, PCI_PREF_BASE_UPPER32), pci_read_long(dev, PCI_PREF_LIMIT_UPPER32));
}

// Reading a sleeping die's configuration would wake it, which is how K80s fall off the bus.
void read_unless_powered_off(pci_dev* dev, PciDevice& device) {
  device.powered_off = read_text(kSysfsDevices / device.address / "power_state") == "D3cold";
  if (!device.powered_off) read_config_space(dev, device);
}

std::vector<PciDevice> parse_dump(const std::filesystem::path& path) {
  const Access access = open_access(PCI_ACCESS_DUMP, path);
  std::vector<PciDevice> devices;
  // A bridge's secondary bus is above its own, so parents come first and there can be no loop.
  std::map<std::pair<int, int>, std::size_t> bridge_to_bus;
  for (pci_dev* dev : in_address_order(access)) {
    PciDevice device = describe(dev, 0);
    read_config_space(dev, device);
    const auto bridge = bridge_to_bus.find({dev->domain, dev->bus});
    if (bridge != bridge_to_bus.end()) device.parent = bridge->second;
    const int secondary = pci_read_byte(dev, PCI_SECONDARY_BUS);
    if (device.is_bridge() && secondary > dev->bus) {
      bridge_to_bus[{dev->domain, secondary}] = devices.size();
    }
    devices.push_back(std::move(device));
  }
  if (std::none_of(devices.begin(), devices.end(), [](const PciDevice& d) { return d.answers; })) {
    throw std::runtime_error("it has no device with its registers");
  }
  return devices;
}

}  // namespace

std::string to_text(const DeviceId& id) {
  return fmt::format("{:04x}:{:04x}", id.vendor, id.device);
}

std::optional<DeviceId> parse_device_id(std::string_view text) {
  if (text.size() != 9 || text[4] != ':') return std::nullopt;
  const auto vendor = parse_number(text.substr(0, 4), 16);
  const auto device = parse_number(text.substr(5), 16);
  if (!vendor || !device) return std::nullopt;
  return DeviceId{static_cast<std::uint16_t>(*vendor), static_cast<std::uint16_t>(*device)};
}

std::vector<PciDevice> read_pci_devices(PciDetail detail) {
  std::error_code hidden;
  if (std::filesystem::is_empty(kSysfsDevices, hidden) || hidden) return {};
  const Access access = open_access(PCI_ACCESS_SYS_BUS_PCI);
  const std::vector<pci_dev*> found = in_address_order(access);
  std::vector<PciDevice> devices;
  for (pci_dev* dev : found) {
    PciDevice device =
        describe(dev, PCI_FILL_SIZES | PCI_FILL_IO_FLAGS | PCI_FILL_PARENT | PCI_FILL_DRIVER);
    const auto parent = std::find(found.begin(), found.end(), dev->parent);
    if (parent != found.end()) device.parent = parent - found.begin();
    if (const char* driver = pci_get_string_property(dev, PCI_FILL_DRIVER)) device.driver = driver;
    if (detail == PciDetail::kConfigSpace) read_unless_powered_off(dev, device);
    devices.push_back(std::move(device));
  }
  return devices;
}

std::vector<PciDevice> read_pci_dump(const std::filesystem::path& path) {
  try {
    if (!std::filesystem::is_regular_file(path)) throw std::runtime_error("it is not a file");
    if (std::filesystem::file_size(path) > kMaxTextBytes)
      throw std::runtime_error("it is too large");
    return parse_dump(path);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        fmt::format("cannot read {} as a PCI dump: {}. Make one with `sudo lspci -xxx > FILE`",
                    path.string(), error.what()));
  }
}

}  // namespace diemux::barswap
