#include "barswap/doctor/report.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace diemux::barswap {
namespace {

using Json = nlohmann::ordered_json;

const char* name_of(Severity severity) {
  return severity == Severity::kError     ? "error"
         : severity == Severity::kWarning ? "warning"
                                          : "info";
}

std::string link_text(const PciDevice& device) {
  return device.link ? fmt::format("  Gen{} x{}", device.link->generation, device.link->lanes) : "";
}

std::string bar_text(const char* name, const std::optional<Bar>& bar) {
  if (!bar) return fmt::format("  {} none", name);
  return fmt::format("  {} {:#x}{}", name, bar->address,
                     bar->size != 0 ? " (" + size_text(bar->size) + ")" : "");
}

std::string die_text(const Evidence& evidence, const Die& die) {
  const PciDevice& device = evidence.board.device_of(die);
  std::string text = fmt::format("die {}  {}{}{}", die.index, device.address, link_text(device),
                                 bar_text("BAR0", die.bar0));
  if (evidence.module.layout == ModuleLayout::kSwap && evidence.module.manages(die.index)) {
    text +=
        evidence.module.holder == die.index ? "  BAR1 holds the slot" : "  BAR1 shares the slot";
  } else {
    text += bar_text("BAR1", die.bar1);
  }
  if (die.bar3 || evidence.board.id == kK80) text += bar_text("BAR3", die.bar3);
  return device.driver.empty() ? text : text + "  driver " + device.driver;
}

std::string tree_text(const Evidence& evidence) {
  const Board& board = evidence.board;
  std::string text;
  for (const Die& die : board.dies) {
    const Die* before = die.index > 0 ? &board.dies[die.index - 1] : nullptr;
    const Die* after = die.index + 1 < board.dies.size() ? &board.dies[die.index + 1] : nullptr;
    const std::size_t port = board.root_port_of(die.device);
    if (port == die.device) {
      text += "root bus\n";
    } else if (before == nullptr || board.root_port_of(before->device) != port) {
      const PciDevice& device = board.devices[port];
      text += fmt::format("port {}{}\n", device.address, link_text(device));
    }
    if (before == nullptr || before->card != die.card)
      text += fmt::format("`- card {}\n", die.card);
    const bool last = after == nullptr || after->card != die.card;
    text += fmt::format("   {} {}\n", last ? "`-" : "|-", die_text(evidence, die));
  }
  return text;
}

std::string layouts_text(const Evidence& evidence, const Diagnosis& diagnosis) {
  std::string text;
  for (const Range& window : evidence.map.root_windows) {
    if (evidence.board.dies.empty() || window.start < kMiB) continue;
    text += fmt::format("root window {} ({} MiB)\n", to_text(window), window.size() / kMiB);
  }
  for (const LayoutPlan& plan : diagnosis.layouts) {
    text += fmt::format("{} fits {} of {} dies{}: cards {}, slot {}, low range {}\n",
                        name_of(plan.layout), plan.die_count, evidence.board.dies.size(),
                        evidence.live ? "" : " (an estimate: a dump has no sizes)",
                        fmt::join(plan.cards, ","), to_text(plan.slot), to_text(plan.low_range));
  }
  return text;
}

std::string software_text(const SoftwareFacts& software) {
  if (software.kernel_release.empty()) return "";
  return fmt::format("kernel {}, nvidia {}, Secure Boot {}\n", software.kernel_release,
                     software.nvidia_version.empty() ? "not found" : software.nvidia_version,
                     software.secure_boot ? "on" : "off");
}

Json die_json(const Evidence& evidence, const Die& die) {
  const PciDevice& device = evidence.board.device_of(die);
  Json json = {{"index", die.index},      {"address", device.address},
               {"card", die.card},        {"bar1_assigned", bar1_assigned(evidence, die)},
               {"driver", device.driver}, {"link", nullptr}};
  if (device.link) {
    json["link"] = {{"generation", device.link->generation}, {"lanes", device.link->lanes}};
  }
  return json;
}

}  // namespace

std::string text_report(const Evidence& evidence, const Diagnosis& diagnosis) {
  std::string text;
  for (const std::string& section :
       {software_text(evidence.software), tree_text(evidence), layouts_text(evidence, diagnosis)}) {
    if (!section.empty()) text += section + "\n";
  }
  for (const Finding& finding : diagnosis.findings) {
    text += fmt::format("[{}] {}\n", name_of(finding.severity), finding.message);
    if (!finding.fix.empty()) text += fmt::format("    fix: {}\n", finding.fix);
  }
  return text;
}

std::string json_report(const Evidence& evidence, const Diagnosis& diagnosis) {
  Json report = {{"kernel", evidence.software.kernel_release},
                 {"nvidia_version", evidence.software.nvidia_version},
                 {"secure_boot", evidence.software.secure_boot},
                 {"layout", name_of(evidence.module.layout)}};
  for (const char* list : {"dies", "root_windows", "layouts", "findings"})
    report[list] = Json::array();
  for (const Die& die : evidence.board.dies) report["dies"].push_back(die_json(evidence, die));
  for (const Range& window : evidence.map.root_windows) {
    report["root_windows"].push_back(to_text(window));
  }
  for (const LayoutPlan& plan : diagnosis.layouts) {
    report["layouts"].push_back({{"layout", name_of(plan.layout)},
                                 {"dies", plan.die_count},
                                 {"recommended", &plan == diagnosis.recommended()},
                                 {"cards", plan.cards},
                                 {"slot", to_text(plan.slot)},
                                 {"low_range", to_text(plan.low_range)}});
  }
  for (const Finding& finding : diagnosis.findings) {
    report["findings"].push_back({{"severity", name_of(finding.severity)},
                                  {"message", finding.message},
                                  {"fix", finding.fix}});
  }
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace diemux::barswap
