#include <cmath>
#include <iostream>
#include <iterator>
#include <memory>

#include "daemon/cli/socket_option.h"
#include "daemon/client/commands.h"

namespace diemux::cli {
namespace {

struct Arguments {
  std::string socket;
  std::string prompt;
  client::ChatOptions options;
  double temperature = NAN;
};

int run(Arguments& arguments) {
  const client::Client client(arguments.socket);
  if (!std::isnan(arguments.temperature)) arguments.options.temperature = arguments.temperature;
  if (arguments.prompt.empty()) {
    client::converse(client, arguments.options);
    return kExitSuccess;
  }
  if (arguments.prompt == "-") arguments.prompt.assign(std::istreambuf_iterator(std::cin), {});
  return client::ask(client, arguments.options, arguments.prompt) ? kExitSuccess : kExitFailure;
}

Command describe() {
  const auto arguments = std::make_shared<Arguments>();
  client::ChatOptions& options = arguments->options;
  return {
      "chat",
      "Ask a running daemon one question, or hold a conversation",
      {
          {"prompt", &arguments->prompt, "The question, or - to read it from stdin"},
          socket_option(arguments->socket),
          {"--model", &options.model, "Which model, if the daemon has several"},
          {"--system", &options.system, "A system message"},
          {"--temperature", &arguments->temperature, "From 0 (greedy) to 2"},
          {"--max-tokens", &options.max_tokens, "The longest answer"},
          {"--seed", &options.seed, "Makes the answers repeatable"},
          {"--reasoning-effort", &options.reasoning_effort, "none turns reasoning off"},
      },
      [arguments] { return run(*arguments); },
  };
}

const Registration kRegistration(describe);

}  // namespace
}  // namespace diemux::cli
