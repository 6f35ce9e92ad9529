#include "daemon/client/terminal.h"

#include <editline/readline.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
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

// Far less than passes between two keys that a person types.
constexpr std::chrono::milliseconds kPasteGap{20};

bool has_input_within(std::chrono::milliseconds time) {
  pollfd input{STDIN_FILENO, POLLIN, 0};
  return poll(&input, 1, static_cast<int>(time.count())) == 1 && input.revents == POLLIN;
}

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

KeyWatch::KeyWatch() {
  termios mode{};
  // A job in the background would be stopped for this.
  const pid_t foreground = tcgetpgrp(STDIN_FILENO);
  if ((foreground > 0 && foreground != getpgrp()) || tcgetattr(STDIN_FILENO, &mode) != 0) return;
  saved_ = mode;
  mode.c_lflag &= ~(ICANON | ECHO);
  tcsetattr(STDIN_FILENO, TCSANOW, &mode);
}

KeyWatch::~KeyWatch() {
  if (saved_) tcsetattr(STDIN_FILENO, TCSANOW, &*saved_);
}

bool KeyWatch::sleep_for(std::chrono::milliseconds time) const {
  if (!saved_) return client::sleep_for(time);
  char key = 0;
  if (!interrupted && has_input_within(time) && read(STDIN_FILENO, &key, 1) != 1) return false;
  return !take_interrupt() && key != 'q';
}

std::optional<std::size_t> terminal_width() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return std::nullopt;
  return size.ws_col;
}

bool is_pasting() {
  if (isatty(STDIN_FILENO) == 0) return false;
  // Or a last line without its line break would not show.
  const KeyWatch keys;
  return has_input_within(kPasteGap);
}

std::string describe_estimate(double share_done, std::optional<double> seconds_left) {
  const std::string share = fmt::format("{:.0f}%", 100 * share_done);
  if (!seconds_left) return share;
  return *seconds_left < 120 ? fmt::format("{}, {:.0f} s left", share, *seconds_left)
                             : fmt::format("{}, {:.0f} min left", share, *seconds_left / 60);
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
