#include "daemon/client/terminal.h"

#include <editline/readline.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <clocale>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <memory>

namespace diemux::client {
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

void catch_interrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = true; };
  sigaction(SIGINT, &action, nullptr);
}

bool take_interrupt() {
  return interrupted.exchange(false);
}

bool sleep_for(std::chrono::milliseconds time) {
  if (!interrupted) poll(nullptr, 0, static_cast<int>(time.count()));
  return !take_interrupt();
}

std::optional<std::string> read_line(const char* prompt) {
  if (isatty(STDIN_FILENO) == 0) {
    std::string line;
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }
  // The daemon reads UTF-8, and in the C locale the editor would drop all but ASCII.
  if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "");
  const std::unique_ptr<char, void (*)(void*)> line(readline(prompt), std::free);
  if (!line) {
    std::cout << std::endl;
    return take_interrupt() ? std::optional<std::string>("") : std::nullopt;
  }
  if (*line != '\0') add_history(line.get());
  return line.get();
}

std::string printable(std::string_view text) {
  std::string kept;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F are controls too.
    if (byte == 0xC2 && i + 1 < text.size() && static_cast<unsigned char>(text[i + 1]) < 0xA0) {
      ++i;
    } else if ((byte >= ' ' && byte != 0x7F) || byte == '\n' || byte == '\t') {
      kept += text[i];
    }
  }
  return kept;
}

}  // namespace diemux::client
