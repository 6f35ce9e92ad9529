#pragma once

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

// With editing and history on a terminal. Empty after Ctrl-C; nothing at the end of the input.
std::optional<std::string> read_line(const char* prompt);

// Leaves out the control characters by which a model's text could command a terminal.
std::string printable(std::string_view text);

}  // namespace diemux::client
