#include "barswap/rig/rig.h"

#include <iostream>
#include <memory>

#include "barswap/slot/swap_slot.h"
#include "daemon/cli/command.h"
#include "daemon/owner/leftovers.h"

namespace diemux::cli {
namespace {

Option dry_run_option(bool* target) {
  return {"--dry-run", target, "Print the steps and take none"};
}

int with_usage_errors(const std::function<int()>& run) {
  try {
    return run();
  } catch (const std::invalid_argument& error) {
    throw UsageError(error.what());
  }
}

Command up() {
  const auto options = std::make_shared<barswap::UpOptions>();
  barswap::LayoutChoice& choice = options->choice;
  return {
      "up",
      "Map the dies that fit, and remember the choice for the next bare `rig up`",
      {{"--layout",
        &choice.layout,
        "Share one slot (default), or shrink BAR1",
        false,
        {"swap", "shrink"}},
       {"--cards", &choice.cards, "Card numbers, as doctor lists them (default: all that fit)"},
       {"--slot", &choice.slot, "Address of the slot (default: a free one)"},
       {"--low-range", &choice.low_range, "FIRST-LAST address below 4 GiB (default: a free range)"},
       {"--device-id", &choice.device_id, "VENDOR:DEVICE of a die (default: a K80's)"},
       {"--no-reset", &options->no_reset, "Do not reset the dies first"},
       {"--bind", &options->bind, "Bind nvidia to swapped dies now, instead of when serving"},
       {"--retry", &options->retry, "Repeat a step during which the machine went down"},
       dry_run_option(&options->dry_run)},
      [options] {
        return with_usage_errors([&] {
          barswap::rig_up(*options);
          return kExitSuccess;
        });
      }};
}

Command acquire() {
  const auto options = std::make_shared<barswap::AcquireOptions>();
  return {"acquire",
          "Give the slot to a die; with `-- COMMAND`, only while that runs",
          {{"die", &options->die, "The die's number", true},
           {"command", &options->command, "A program and its arguments"},
           {"--reset", &options->reset, "Reset the die first"},
           dry_run_option(&options->dry_run)},
          [options] { return with_usage_errors([&] { return barswap::rig_acquire(*options); }); }};
}

Command status() {
  const auto json = std::make_shared<bool>(false);
  return {"status",
          "Show the layout and each die's state",
          {{"--json", json.get(), "Report as JSON"}},
          [json] {
            std::cout << barswap::rig_status(*json);
            return kExitSuccess;
          }};
}

void down(bool dry_run) {
  if (!owner::find_confined_workers().empty()) {
    std::cout << (dry_run ? "would retire" : "retiring")
              << " any workers that a killed daemon has left" << std::endl;
    if (!dry_run) owner::retire_leftover_workers(*barswap::SwapSlot::open());
  }
  barswap::rig_down(dry_run);
}

Command without_arguments(const char* name, const char* summary, void (*run)(bool dry_run)) {
  const auto dry_run = std::make_shared<bool>(false);
  return {name, summary, {dry_run_option(dry_run.get())}, [dry_run, run] {
            run(*dry_run);
            return kExitSuccess;
          }};
}

Command describe() {
  return {.name = "rig",
          .summary = "Bring the dies up or down, and move the slot by hand",
          .subcommands = {
              up(), without_arguments("down", "Unbind nvidia and restore the boot layout", down),
              status(), acquire(),
              without_arguments("release", "Empty the slot", barswap::rig_release)}};
}

const Registration kRig(describe);

}  // namespace
}  // namespace diemux::cli
