#include <iostream>
#include <memory>

#include "barswap/doctor/report.h"
#include "daemon/cli/command.h"

namespace diemux::cli {
namespace {

struct Arguments {
  barswap::EvidenceSources sources;
  std::string device_id;
  bool json = false;
};

int run(Arguments& arguments) {
  arguments.sources.die_id = barswap::parse_device_id(arguments.device_id);
  if (!arguments.sources.die_id && !arguments.device_id.empty()) {
    throw UsageError("--device-id must look like 10de:102d");
  }
  const barswap::Evidence evidence = barswap::gather_evidence(arguments.sources);
  const barswap::Diagnosis diagnosis = barswap::diagnose(evidence);
  std::cout << (arguments.json ? barswap::json_report : barswap::text_report)(evidence, diagnosis);
  return diagnosis.has_errors() ? kExitFailure : kExitSuccess;
}

Command describe() {
  const auto arguments = std::make_shared<Arguments>();
  return {"doctor",
          "Diagnose the board, changing nothing; exit 1 if there is an error to fix",
          {{"--pci-dump", &arguments->sources.pci_dump, "Another machine's `lspci -xxx`"},
           {"--kernel-log", &arguments->sources.kernel_log, "Another machine's `dmesg`"},
           {"--device-id", &arguments->device_id, "VENDOR:DEVICE of a die (default: a K80's)"},
           {"--json", &arguments->json, "Report as JSON"}},
          [arguments] { return run(*arguments); }};
}

const Registration kDoctor(describe);

}  // namespace
}  // namespace diemux::cli
