#include <fmt/format.h>

#include <algorithm>

#include "barswap/doctor/checks.h"
#include "barswap/kernel/text_files.h"

namespace diemux::barswap {
namespace {

using Words = std::vector<std::string_view>;

constexpr std::string_view kLacksBar1 = "(0x22:0xffff:667)";

struct Symptom {
  std::vector<Words> patterns;  // A line shows it by having all the words of one pattern.
  const char* meaning;
  const char* fix;
  // The kernel logs these on its way to placing BARs, too, and a layout cures them.
  bool only_while_unmapped = false;
  std::string_view unless;  // A line with this shows another symptom.
};

const std::vector<Symptom>& symptoms() {
  static const std::vector<Symptom> kSymptoms = {
      {{{"request_irq", "-22"}},
       "MSI fails on this slot, so cuInit fails with 101",
       "Load nvidia with NVreg_EnableMSI=0: run `scripts/bring-up driver`, then `diemux rig down`"},
      {{{"power state from D3cold to D0"}},
       "runtime power management turned a die off, and it did not come back",
       "Load nvidia with NVreg_DynamicPowerManagement=0 (`scripts/bring-up driver`) and power the "
       "machine off and on. Outside diemux, use persistence mode as well"},
      {{{"NVRM: Xid", "): 79"}, {"fallen off the bus"}},
       "a die fell off the bus (Xid 79)",
       "Power the machine off and on. At 60-70 C the cause is power management: set "
       "NVreg_DynamicPowerManagement=0. Otherwise check the card's airflow and power"},
      {{{"NVRM: Xid", "): 48"}},
       "a die's memory has an error that ECC cannot correct (Xid 48)",
       "Reboot, so that the page is retired, and run `diemux selftest`"},
      {{{"BAR1 is 0M @ 0x0"}},
       "nvidia probed a die whose BAR1 was not placed",
       "Run `scripts/bring-up blacklist`, then `diemux rig up` with the layout that doctor "
       "recommends",
       true},
      {{{"no space", "size 0x400000000"}, {"can't assign; no space", "64bit pref"}},
       "the kernel found no room for a 64-bit BAR",
       "Run `diemux rig up` with the layout that doctor recommends",
       true},
      {{{"RmInitAdapter failed", kLacksBar1}},
       "nvidia tried to start a die that has no BAR1",
       "Run `scripts/bring-up blacklist` and reboot, then `diemux rig up` with the layout that "
       "doctor recommends"},
      {{{"NVRM", "ibt=off"}},
       "driver 470 refuses a kernel that uses indirect branch tracking",
       "Add ibt=off to the kernel's command line, and reboot"},
      {{{"RmInitAdapter failed"}},
       "the driver could not start a die",
       "Mend the other findings first. Then `diemux rig down` and `diemux rig up` reset the dies; "
       "if the swap layout still fails, try `--layout shrink`",
       false,
       kLacksBar1},
      {{{"NVRM:", "supported through the NVIDIA 470"}},
       "the installed driver has dropped the K80",
       "Install driver 470: `scripts/bring-up driver`"},
      {{{"nvidiafb: "}},
       "nvidiafb probed a GPU, which can hang the boot",
       "Run `scripts/bring-up blacklist`"},
      {{{"Loading of unsigned module is rejected"}, {"Lockdown:", "unsigned module"}},
       "Secure Boot rejected a module",
       "Turn Secure Boot off in the firmware's set-up"},
      {{{"ACPI: kernel is locked down, ignoring table override"}},
       "Secure Boot made the kernel ignore the DSDT override",
       "Turn Secure Boot off in the firmware's set-up"},
      {{{"Attempting to remove", "non-zero usage count"}},
       "a die was unbound while a process had it open, and that unbind waits for ever",
       "Reboot. Unbind with `diemux rig down`, and end CUDA programs with _exit(), since CUDA's "
       "exit handlers can leave a process that cannot be killed"},
  };
  return kSymptoms;
}

bool shows(std::string_view line, const Symptom& symptom) {
  if (!symptom.unless.empty() && contains(line, symptom.unless)) return false;
  return std::any_of(symptom.patterns.begin(), symptom.patterns.end(), [&](const Words& words) {
    return std::all_of(words.begin(), words.end(),
                       [&](std::string_view word) { return contains(line, word); });
  });
}

std::string excerpt(std::string_view line) {
  constexpr std::size_t kMaxQuoted = 200;
  if (line.starts_with('<')) line.remove_prefix(line.find('>') + 1);
  if (line.ends_with('\r')) line.remove_suffix(1);
  return printable(line.substr(0, kMaxQuoted));
}

bool bars_may_be_unplaced(const Evidence& evidence) {
  if (evidence.board.dies.empty()) return !evidence.live && evidence.board.devices.empty();
  const std::vector<Die>& dies = evidence.board.dies;
  return evidence.module.layout == ModuleLayout::kNotLoaded &&
         std::any_of(dies.begin(), dies.end(), [](const Die& die) { return !die.has_all_bars(); });
}

}  // namespace

void check_kernel_log(const Evidence& evidence, std::vector<Finding>& findings) {
  if (!evidence.kernel_log) {
    if (evidence.live && !evidence.board.dies.empty()) {
      findings.push_back(
          {Severity::kWarning, "the kernel log cannot be read", "Run doctor as root"});
    }
    return;
  }
  const std::vector<std::string_view> lines = split(*evidence.kernel_log, '\n');
  for (const Symptom& symptom : symptoms()) {
    if (symptom.only_while_unmapped && !bars_may_be_unplaced(evidence)) continue;
    const auto matches = [&](std::string_view line) { return shows(line, symptom); };
    const auto last = std::find_if(lines.rbegin(), lines.rend(), matches);
    if (last == lines.rend()) continue;
    const auto count = std::count_if(last, lines.rend(), matches);
    findings.push_back(
        {Severity::kError,
         fmt::format("{}. The log says{}: {}", symptom.meaning,
                     count > 1 ? fmt::format(" (last of {})", count) : "", excerpt(*last)),
         symptom.fix});
  }
}

}  // namespace diemux::barswap
