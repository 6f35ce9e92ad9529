#pragma once

#include <termios.h>

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace diemux::client {

// From now on, Ctrl-C only sets a flag.
void catch_interrupts();
// Whether there has been one since the last call.
bool take_interrupt();
// False if an interrupt cut the sleep short.
bool sleep_for(std::chrono::milliseconds time);

// While it lives, a terminal passes on each key at once, and does not show it.
class KeyWatch {
 public:
  KeyWatch();
  ~KeyWatch();
  KeyWatch(const KeyWatch&) = delete;
  KeyWatch& operator=(const KeyWatch&) = delete;

  // Like sleep_for(), but `q` counts as an interrupt.
  bool sleep_for(std::chrono::milliseconds time) const;

 private:
  std::optional<termios> saved_;
};

// Of the terminal at stdout. Nothing if there is none, or it does not say.
std::optional<std::size_t> terminal_width();

// Whether more has come from the terminal at once, as when lines are pasted.
bool is_pasting();

// With editing and history on a terminal. Empty after Ctrl-C; nothing at the end of the input.
std::optional<std::string> read_line(const char* prompt);

// As in "40%, 12 s left".
std::string describe_estimate(double share_done, std::optional<double> seconds_left);

// Leaves out the control characters by which a model's text could command a terminal.
std::string printable(std::string_view text);

}  // namespace diemux::client
