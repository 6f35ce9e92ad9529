#include <memory>

#include "daemon/cli/socket_option.h"
#include "daemon/client/commands.h"

namespace diemux::cli {
namespace {

struct Arguments {
  std::string socket;
  bool json = false;
  double interval_s = 1;
  std::optional<std::uint32_t> frames;
};

Command describe_status() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      "status",
      "Show a running daemon's models and dies",
      {socket_option(arguments->socket), {"--json", &arguments->json, "Print JSON"}},
      [arguments] {
        client::print_status(client::Client(arguments->socket), arguments->json);
        return kExitSuccess;
      },
  };
}

Command describe_top() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      "top",
      "Watch a running daemon's dies, and who holds the slot",
      {
          socket_option(arguments->socket),
          {"--interval", &arguments->interval_s, "Seconds between frames (default 1)"},
          {"--frames", &arguments->frames, "Stop after this many (default: at q or Ctrl-C)"},
      },
      [arguments] {
        if (!(arguments->interval_s >= 0.05 && arguments->interval_s <= 3600)) {
          throw UsageError("--interval must be from 0.05 to 3600 seconds");
        }
        client::show_top(client::Client(arguments->socket), arguments->interval_s,
                         arguments->frames);
        return kExitSuccess;
      },
  };
}

const Registration kStatus(describe_status);
const Registration kTop(describe_top);

}  // namespace
}  // namespace diemux::cli
