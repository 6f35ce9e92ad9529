#include "barswap/nvidia/nvidia.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>
#include <vector>

#include "barswap/kernel/kernel_module.h"
#include "barswap/kernel/text_files.h"
#include "barswap/posix/fd.h"

namespace diemux::barswap {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kNvidiaMajor = 195;
constexpr unsigned kControlMinor = 255;
const fs::path kDriverFolder = "/sys/bus/pci/drivers/nvidia";

// MSI fails on the rig's slots, and a die that powers down falls off the bus.
constexpr const char* kRigOptions = "NVreg_EnableMSI=0 NVreg_DynamicPowerManagement=0";
// Otherwise the driver's libraries, run by root, would open every node to everyone again.
constexpr const char* kSwapOptions = "NVreg_ModifyDeviceFiles=0";

// Debian renames the modules' files, but not the modules.
std::optional<KernelModule> find_nvidia(const std::string& suffix) {
  for (const char* name : {"nvidia_tesla_470", "nvidia", "nvidia_current"}) {
    if (auto module = KernelModule::find(name + suffix)) return module;
  }
  return std::nullopt;
}

void load_nvidia(const std::string& suffix, const std::string& options) {
  if (module_is_loaded("nvidia" + suffix)) return;
  const std::optional<KernelModule> module = find_nvidia(suffix);
  if (!module) {
    throw std::runtime_error(fmt::format(
        "the nvidia{} module is not installed for this kernel. Run `scripts/bring-up driver`",
        suffix));
  }
  module->load(options, "NVRM");
}

std::string options_for(ModuleLayout layout) {
  if (layout == ModuleLayout::kNotLoaded) return "";
  if (layout == ModuleLayout::kShrink) return kRigOptions;
  return fmt::format("{} {}", kRigOptions, kSwapOptions);
}

fs::path sysfs_folder(const SurveyedDie& die) {
  return fs::path("/sys/bus/pci/devices") / die.address;
}

std::string bound_driver(const SurveyedDie& die) {
  std::error_code unbound;
  return fs::read_symlink(sysfs_folder(die) / "driver", unbound).filename();
}

// While it lives, no driver probes the dies that are out of reach, as nvidia would on loading.
class Fence {
 public:
  Fence() = default;
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  ~Fence() {
    for (const fs::path& path : overrides_) {
      try {
        write_text(path, "\n");
      } catch (const std::system_error&) {
        // The die is gone, and its override with it.
      }
    }
  }

  void add(const SurveyedDie& die) {
    const fs::path path = sysfs_folder(die) / "driver_override";
    write_text(path, "none");
    overrides_.push_back(path);
  }

 private:
  std::vector<fs::path> overrides_;
};

void bind(const Survey& survey, const SurveyedDie& die) {
  Fence fence;
  for (const SurveyedDie& other : survey.dies) {
    if (other.index != die.index && !other.mapped) fence.add(other);
  }
  // A process that was killed here may have left its fence behind.
  write_text(sysfs_folder(die) / "driver_override", "\n");
  load_nvidia("", options_for(survey.layout));
  try {
    if (bound_driver(die).empty()) write_text(kDriverFolder / "bind", die.address);
  } catch (const std::system_error& error) {
    throw std::runtime_error(fmt::format(
        "nvidia refused die {} ({}): {}. `diemux doctor` reads its reasons from the log", die.index,
        die.address, error.code().message()));
  }
}

void make_node(const std::string& path, unsigned major, unsigned minor, mode_t mode) {
  struct stat found {};
  if (::stat(path.c_str(), &found) == 0 && found.st_rdev == makedev(major, minor)) return;
  ::unlink(path.c_str());
  // udev may be making the same node. The chmod undoes the umask.
  if ((::mknod(path.c_str(), S_IFCHR | mode, makedev(major, minor)) != 0 && errno != EEXIST) ||
      ::chmod(path.c_str(), mode) != 0) {
    posix::throw_errno("cannot create " + path);
  }
}

unsigned uvm_major() {
  const std::string devices = read_text("/proc/devices").value_or("");
  for (const std::string_view line : split(devices, '\n')) {
    const std::vector<std::string_view> words = split(line, ' ');
    if (words.size() != 2 || words[1] != "nvidia-uvm") continue;
    if (const auto major = parse_number(words[0])) return static_cast<unsigned>(*major);
  }
  throw std::runtime_error("nvidia_uvm is loaded, but /proc/devices does not list it");
}

// Reading this file reaches the die.
std::uint32_t minor_of(const SurveyedDie& die) {
  const std::string path = fmt::format("/proc/driver/nvidia/gpus/{}/information", die.address);
  const auto minor = parse_number(word_after(read_text(path).value_or(""), "Device Minor:"));
  if (!minor || *minor >= kControlMinor) throw std::runtime_error(path + " names no device node");
  return static_cast<std::uint32_t>(*minor);
}

}  // namespace

DeviceNode attach_die(const Survey& survey, std::uint32_t index) {
  const SurveyedDie& die = survey.dies.at(index);
  if (!die.mapped && !die.swappable) {
    throw std::runtime_error(
        fmt::format("die {} ({}) is not mapped. Run `diemux rig up`", index, die.address));
  }
  if (bound_driver(die).empty()) bind(survey, die);
  if (const std::string driver = bound_driver(die); driver != "nvidia") {
    throw std::runtime_error(
        fmt::format("die {} ({}) is bound to {}, not nvidia. Run `scripts/bring-up blacklist` and "
                    "reboot",
                    index, die.address, driver));
  }
  load_nvidia("_uvm", "");
  make_node("/dev/nvidiactl", kNvidiaMajor, kControlMinor, 0666);
  make_node("/dev/nvidia-uvm", uvm_major(), 0, 0666);
  make_node("/dev/nvidia-uvm-tools", uvm_major(), 1, 0666);

  const std::uint32_t minor = minor_of(die);
  const std::string path = fmt::format("/dev/nvidia{}", minor);
  make_node(path, kNvidiaMajor, minor, die.mapped ? 0666 : 0600);
  if (!die.mapped && (::chown(path.c_str(), 0, 0) != 0 || ::chmod(path.c_str(), 0600) != 0)) {
    posix::throw_errno("cannot restrict " + path);
  }
  return {path, minor};
}

void detach_die(const SurveyedDie& die) {
  if (bound_driver(die) != "nvidia") return;
  if (module_user_count("nvidia") > 0 || module_user_count("nvidia_uvm") > 0) {
    throw std::runtime_error(fmt::format(
        "cannot unbind die {} ({}) while the nvidia driver is open. Stop what `fuser -v "
        "/dev/nvidia*` lists",
        die.index, die.address));
  }
  const std::uint32_t minor = minor_of(die);
  write_text(kDriverFolder / "unbind", die.address);
  // The next die to bind gets this minor, and must not inherit the node's owner.
  ::unlink(fmt::format("/dev/nvidia{}", minor).c_str());
}

void unload_idle_nvidia() {
  std::error_code not_loaded;
  for (const fs::directory_entry& entry : fs::directory_iterator(kDriverFolder, not_loaded)) {
    if (contains(entry.path().filename().string(), ":")) return;
  }
  for (const char* name : {"nvidia_drm", "nvidia_modeset", "nvidia_uvm", "nvidia"}) {
    unload_module(name);
  }
}

std::string loaded_nvidia_version() {
  return read_text("/sys/module/nvidia/version").value_or("");
}

std::string installed_nvidia_version() {
  const std::optional<KernelModule> module = find_nvidia("");
  return module ? module->version() : "";
}

}  // namespace diemux::barswap
