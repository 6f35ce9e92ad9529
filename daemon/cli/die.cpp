#include <fmt/core.h>

#include <map>
#include <memory>

#include "barswap/state/rig_state.h"
#include "daemon/cli/socket_option.h"
#include "daemon/client/commands.h"
#include "daemon/launch/choose_rig.h"

namespace diemux::cli {
namespace {

using Addresses = std::map<std::uint32_t, std::string>;

struct Arguments {
  std::string die;
  std::string socket;
};

Addresses surveyed_addresses() {
  Addresses addresses;
  for (const barswap::SurveyedDie& die : barswap::survey_machine().dies) {
    addresses[die.index] = die.address;
  }
  return addresses;
}

void save(const std::string& address, bool enabled) {
  const barswap::RigState state;
  std::set<std::string> disabled = state.disabled_dies();
  if (enabled ? disabled.erase(address) == 0 : !disabled.insert(address).second) return;
  try {
    state.save_disabled_dies(disabled);
  } catch (const std::exception& error) {
    throw std::runtime_error(
        fmt::format("{}. Run this as root, or set DIEMUX_STATE_DIR", error.what()));
  }
}

int run(const Arguments& arguments, bool enabled) {
  const client::Client daemon(arguments.socket);
  const std::optional<Addresses> served = client::die_addresses(daemon);
  const std::string wanted = launch::canonical_address(arguments.die);
  for (const auto& [index, listed] : served ? *served : surveyed_addresses()) {
    const std::string address = launch::canonical_address(listed);
    if (arguments.die != std::to_string(index) && wanted != address) continue;
    save(address, enabled);
    if (served) client::set_die_enabled(daemon, index, enabled);
    fmt::print("die {} ({}) is {}\n", index, address, enabled ? "enabled" : "disabled");
    return kExitSuccess;
  }
  // Its card may have been taken out since.
  if (enabled && barswap::RigState().disabled_dies().contains(wanted)) {
    save(wanted, enabled);
    fmt::print("{} is enabled\n", wanted);
    return kExitSuccess;
  }
  throw UsageError(fmt::format("there is no die '{}'; `diemux {}` lists them", arguments.die,
                               served ? "status" : "doctor"));
}

Command setter(const char* name, const char* summary, bool enabled) {
  const auto arguments = std::make_shared<Arguments>();
  return {name,
          summary,
          {{"die", &arguments->die, "The die's number or PCI address", true},
           socket_option(arguments->socket)},
          [arguments, enabled] { return run(*arguments, enabled); }};
}

Command describe() {
  return {.name = "die",
          .summary = "Take a die out of use, or bring it back",
          .subcommands = {
              setter("disable", "Keep models off a die, also after a reboot", false),
              setter("enable", "Bring back a die that is disabled or was set aside", true)}};
}

const Registration kRegistration(describe);

}  // namespace
}  // namespace diemux::cli
