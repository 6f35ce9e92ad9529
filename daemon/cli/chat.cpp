#include <sys/stat.h>
#include <unistd.h>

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

// Not a terminal, and not what a service or a remote shell leaves open.
bool is_stdin_given() {
  struct stat status {};
  return fstat(STDIN_FILENO, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISREG(status.st_mode));
}

int run(Arguments& arguments) {
  const client::Client client(arguments.socket);
  if (!std::isnan(arguments.temperature)) arguments.options.temperature = arguments.temperature;
  if (arguments.prompt.empty()) {
    client::converse(client, arguments.options);
    return kExitSuccess;
  }
  if (arguments.prompt == "-") {
    arguments.prompt.assign(std::istreambuf_iterator(std::cin), {});
  } else if (is_stdin_given()) {
    const std::string text(std::istreambuf_iterator(std::cin), {});
    if (!text.empty()) arguments.prompt += "\n\n" + text;
  }
  return client::ask(client, arguments.options, arguments.prompt) ? kExitSuccess : kExitFailure;
}

Command describe() {
  const auto arguments = std::make_shared<Arguments>();
  client::ChatOptions& options = arguments->options;
  return {
      "chat",
      "Ask a running daemon one question, or hold a conversation",
      {
          {"prompt", &arguments->prompt,
           "The question, which any piped text follows; or - for that text alone"},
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
