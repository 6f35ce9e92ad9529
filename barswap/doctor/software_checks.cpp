#include <fmt/core.h>

#include <utility>

#include "barswap/doctor/checks.h"
#include "barswap/kernel/text_files.h"

namespace diemux::barswap {
namespace {

using enum Severity;
using Findings = std::vector<Finding>;
using Version = std::pair<std::uint64_t, std::uint64_t>;

constexpr std::uint64_t kKeplerDriver = 470;
constexpr Version kOldestKernel{6, 1};
constexpr Version kNewestKernelFor470{6, 8};

// The first two numbers of "6.8.0-45-generic".
std::optional<Version> parse_version(std::string_view text) {
  const auto parts = split(text.substr(0, text.find_first_not_of("0123456789.")), '.');
  if (parts.size() < 2 || !parse_number(parts[0]) || !parse_number(parts[1])) return std::nullopt;
  return Version{*parse_number(parts[0]), *parse_number(parts[1])};
}

void check_driver_version(const Evidence& evidence, Findings& findings) {
  const std::string& text = evidence.software.nvidia_version;
  const char* fix = "Install driver 470: `scripts/bring-up driver`";
  const std::optional<Version> version = parse_version(text);
  if (!version) {
    if (evidence.live)
      findings.push_back({kError, "no nvidia driver is installed for this kernel", fix});
  } else if (version->first > kKeplerDriver) {
    findings.push_back(
        {kError, fmt::format("driver {} has dropped the K80; 470 is the last", text), fix});
  } else if (version->first < kKeplerDriver) {
    findings.push_back(
        {kError, fmt::format("driver {} is too old for PTX 7.4 (CUDA error 222)", text), fix});
  }
}

void check_kernel(const Evidence& evidence, Findings& findings) {
  const SoftwareFacts& software = evidence.software;
  const char* fix = "Boot Debian 12's kernel 6.1, or Ubuntu 24.04's 6.8";
  const std::optional<Version> version = parse_version(software.kernel_release);
  if (version && *version > kNewestKernelFor470 && software.nvidia_version.empty()) {
    findings.push_back(
        {kWarning, fmt::format("driver 470 may not build on kernel {}", software.kernel_release),
         fix});
  }
  if (!board_needs_layout(evidence)) return;
  if (version && *version < kOldestKernel) {
    findings.push_back(
        {kWarning, fmt::format("bar_swap is untested on kernel {}", software.kernel_release), fix});
  }
  if (software.secure_boot) {
    findings.push_back({kWarning,
                        "Secure Boot is on: it blocks unsigned modules and a DSDT override",
                        "Turn Secure Boot off in the firmware's set-up"});
  }
  if (!software.command_line.empty() && !contains(software.command_line, "nommconf")) {
    findings.push_back({kWarning,
                        "the kernel was booted without pci=nommconf, which a BTC-S37 needs",
                        "Run `scripts/bring-up kernel-args`, then `scripts/bring-up try-boot`"});
  }
}

void check_boot(const LiveFacts& live, Findings& findings) {
  for (const std::string name : kHazardousModules) {
    if (live.blacklisted.contains(name)) continue;
    findings.push_back({kWarning,
                        name + " is not blacklisted; loading during boot, it can hang the machine",
                        "Run `scripts/bring-up blacklist`"});
  }
  for (const std::string& file : live.boot_time_loaders) {
    findings.push_back({kWarning, file + " changes PCI during boot, which can freeze the machine",
                        "Remove that entry, and run `diemux rig up` after logging in"});
  }
  for (const std::string& service : live.nvidia_services) {
    findings.push_back({kWarning, service + " opens every die, mapped or not",
                        "Run `systemctl mask --now " + service + "`"});
  }
}

void check_loaded_driver(const LiveFacts& live, Findings& findings) {
  for (const char* option : {"EnableMSI", "DynamicPowerManagement"}) {
    const std::string_view value = word_after(live.nvidia_parameters, fmt::format("{}:", option));
    if (value.empty() || value == "0") continue;
    findings.push_back(
        {kWarning, fmt::format("nvidia was loaded with NVreg_{}={}", option, value),
         fmt::format("This board needs NVreg_{}=0: run `scripts/bring-up driver`, then "
                     "`diemux rig down`",
                     option)});
  }
}

void check_remembered_dies(const LiveFacts& live, Findings& findings) {
  const std::multiset<std::string>& vanished = live.vanished_dies;
  for (auto port = vanished.begin(); port != vanished.end(); port = vanished.upper_bound(*port)) {
    findings.push_back(
        {kError,
         fmt::format("the card behind port {} has vanished: {} of its dies are gone, and later "
                     "dies have new numbers",
                     printable(*port), vanished.count(*port)),
         "Power the machine off, and check the card's power cable and riser. If you took it out, "
         "delete " +
             live.remembered_dies_file});
  }
  for (const std::string& address : live.disabled_dies) {
    findings.push_back({kInfo, fmt::format("the die at {} is disabled", printable(address)),
                        fmt::format("To use it, run `diemux die enable {}`", printable(address))});
  }
}

void check_saved_state(const Evidence& evidence, Findings& findings) {
  const LiveFacts& live = *evidence.live;
  if (!live.state_error.empty()) {
    findings.push_back({kWarning, "the saved rig state cannot be read", live.state_error});
  }
  if (live.unfinished_step && live.unfinished_step->earlier_boot) {
    findings.push_back({kError, "the machine went down while " + live.unfinished_step->description,
                        "See `journalctl -k -b -1`. Change one thing before trying again: fewer "
                        "--cards, --no-reset, or the other --layout"});
  } else if (live.unfinished_step) {
    findings.push_back(
        {kWarning,
         "a command is running, is stuck or was killed while " + live.unfinished_step->description,
         "If it does not end, reboot"});
  }
  if (evidence.module.layout == ModuleLayout::kSwap && live.overlap_verdict != true) {
    findings.push_back({kInfo, "the dies compute one at a time until swap-test has passed overlap",
                        "Run `diemux swap-test 0 1`"});
  }
}

void check_live(const Evidence& evidence, Findings& findings) {
  const LiveFacts& live = *evidence.live;
  check_saved_state(evidence, findings);
  check_remembered_dies(live, findings);
  if (live.nvidia_loaded && !live.uvm_loaded) {
    findings.push_back(
        {kWarning, "nvidia_uvm is not loaded, so cuInit fails with 999",
         "Run diemux as root, and it loads the module; or run `nvidia-modprobe -u`"});
  }
  if (!board_needs_layout(evidence)) return;
  if (!live.bar_swap_installed && evidence.module.layout == ModuleLayout::kNotLoaded) {
    findings.push_back({kError, "the bar_swap module is not installed for this kernel",
                        "Run `scripts/bring-up module`"});
  }
  check_boot(live, findings);
  check_loaded_driver(live, findings);
}

}  // namespace

void check_software(const Evidence& evidence, Findings& findings) {
  // A log that comes alone is taken to be a rig's.
  const bool log_alone = !evidence.live && evidence.board.devices.empty();
  if (log_alone || (!evidence.board.dies.empty() && evidence.board.id == kK80)) {
    check_driver_version(evidence, findings);
  }
  if (log_alone || !evidence.board.dies.empty()) check_kernel(evidence, findings);
  if (evidence.live) check_live(evidence, findings);
}

}  // namespace diemux::barswap
