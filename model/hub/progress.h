#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace diemux::hub {

struct Progress {
  std::string activity;  // "downloading model.safetensors"
  std::uint64_t done_bytes = 0;
  std::uint64_t total_bytes = 0;  // 0 while it is unknown.
};

// Called often, and about once a second even when nothing moves. To cancel, throw from it: the
// exception reaches the caller of pull(), and what has been downloaded is kept for the next try.
using OnProgress = std::function<void(const Progress&)>;

// Shows progress on stderr: a bar on a terminal, otherwise a line every few seconds.
OnProgress progress_on_stderr();

// Told of what went wrong without stopping the work.
using OnWarning = std::function<void(const std::string&)>;

void warn_on_stderr(const std::string& text);

}  // namespace diemux::hub
