#include "barswap/doctor/evidence.h"

#include <filesystem>

#include "barswap/kernel/kernel_module.h"
#include "barswap/kernel/text_files.h"
#include "barswap/nvidia/nvidia.h"

namespace diemux::barswap {
namespace {

namespace fs = std::filesystem;

// The rest of the last line that has `label`.
std::string last_value(std::string_view log, std::string_view label) {
  const std::size_t at = log.rfind(label);
  if (at == std::string_view::npos) return "";
  log.remove_prefix(at + label.size());
  return printable(log.substr(0, log.find_first_of("\r\n")));
}

SoftwareFacts software_from_log(std::string_view log) {
  const auto first_word = [](const std::string& text) { return std::string(word_after(text, "")); };
  return {.kernel_release = first_word(last_value(log, "Linux version ")),
          .command_line = last_value(log, "ommand line: "),
          .nvidia_version = first_word(last_value(log, "x86_64 Kernel Module ")),
          .secure_boot = contains(log, "Secure boot enabled")};
}

bool secure_boot_is_on() {
  // Four bytes of attributes, then the value.
  const auto variable =
      read_text("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c");
  return variable && variable->size() == 5 && variable->back() == 1;
}

SoftwareFacts live_software() {
  const std::string loaded = loaded_nvidia_version();
  return {.kernel_release = read_text("/proc/sys/kernel/osrelease").value_or(""),
          .command_line = read_text("/proc/cmdline").value_or(""),
          .nvidia_version = loaded.empty() ? installed_nvidia_version() : loaded,
          .secure_boot = secure_boot_is_on()};
}

bool touches_pci(const fs::path& file) {
  std::error_code unreadable;
  if (!fs::is_regular_file(file, unreadable)) return false;
  const std::string text = read_text(file).value_or("");
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with('#')) continue;
    if (line == "bar_swap" || line.starts_with("bar_swap ") || contains(line, "probe bar_swap") ||
        contains(line, "bar_swap.ko") || contains(line, "diemux rig up")) {
      return true;
    }
  }
  return false;
}

void find_boot_hazards(LiveFacts& facts) {
  std::vector<fs::path> files = {"/etc/modules", "/etc/rc.local"};
  for (const char* folder :
       {"/etc/modules-load.d", "/etc/systemd/system/multi-user.target.wants"}) {
    std::error_code missing;
    for (const auto& entry : fs::directory_iterator(folder, missing)) files.push_back(entry.path());
  }
  for (const fs::path& file : files) {
    if (touches_pci(file)) facts.boot_time_loaders.push_back(file);
    if (file.filename() == "nvidia-persistenced.service") {
      facts.nvidia_services.push_back(file.filename());
    }
  }
}

LiveFacts live_facts(const Board& board, const Survey& survey) {
  LiveFacts facts{.bar_swap_installed = KernelModule::find("bar_swap").has_value(),
                  .nvidia_loaded = module_is_loaded("nvidia"),
                  .uvm_loaded = module_is_loaded("nvidia_uvm"),
                  .nvidia_nodes = is_present("/dev/nvidiactl"),
                  .nvidia_parameters = read_text("/proc/driver/nvidia/params").value_or("")};
  for (const char* name : kHazardousModules) {
    if (module_is_blacklisted(name)) facts.blacklisted.insert(name);
  }
  find_boot_hazards(facts);
  try {
    const RigState state;
    facts.unfinished_step = state.unfinished_step();
    facts.overlap_verdict = state.overlap_verdict(rig_fingerprint(survey));
    facts.vanished_dies = state.vanished_dies(board);
    facts.remembered_dies_file = state.remembered_dies_file();
    facts.disabled_dies = state.disabled_dies();
  } catch (const std::runtime_error& error) {
    facts.state_error = error.what();
  }
  return facts;
}

Evidence from_this_machine(std::optional<DeviceId> die_id) {
  const ModuleStatus module = read_module_status();
  const Board board(read_pci_devices(PciDetail::kConfigSpace), die_id.value_or(module.id));
  return {.board = board,
          .map = read_memory_map(board),
          .module = module,
          .kernel_log = read_kernel_log(),
          .software = live_software(),
          .live = live_facts(board, survey_board(board, module))};
}

Evidence from_files(const EvidenceSources& sources) {
  std::optional<std::string> log;
  if (!sources.kernel_log.empty()) {
    log = read_text(sources.kernel_log);
    if (!log) {
      throw std::runtime_error("cannot read " + sources.kernel_log +
                               ". Save a kernel log with `sudo dmesg > FILE`");
    }
  }
  std::vector<PciDevice> devices;
  if (!sources.pci_dump.empty()) devices = read_pci_dump(sources.pci_dump);
  const Board board(std::move(devices), sources.die_id.value_or(kK80));
  return {.board = board,
          .map = map_from_boot_log(board, log.value_or("")),
          .kernel_log = log,
          .software = software_from_log(log.value_or(""))};
}

}  // namespace

Evidence gather_evidence(const EvidenceSources& sources) {
  const bool elsewhere = !sources.pci_dump.empty() || !sources.kernel_log.empty();
  return elsewhere ? from_files(sources) : from_this_machine(sources.die_id);
}

}  // namespace diemux::barswap
