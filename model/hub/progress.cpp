#include "model/hub/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>

namespace diemux::hub {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr std::uint64_t kQuietBytes = 1'000'000;  // Less work is over before it could be read.

class Display {
 public:
  Display() = default;
  Display(const Display&) = delete;
  Display& operator=(const Display&) = delete;
  ~Display() { end_line(); }

  void show(const Progress& progress) {
    if (progress.total_bytes != 0 && progress.total_bytes < kQuietBytes) return;
    const Clock::time_point now = Clock::now();
    const bool begins =
        progress.activity != first_.activity || progress.done_bytes < first_.done_bytes;
    const bool ends = progress.total_bytes != 0 && progress.done_bytes == progress.total_bytes;
    if (begins) {
      end_line();
      first_ = progress;
      began_ = now;
    } else if (ended_ || (!ends && now - shown_ < (on_terminal_ ? 100ms : 5000ms))) {
      return;
    }
    shown_ = now;
    ended_ = ends;
    const std::string amounts =
        describe(progress, std::chrono::duration<double>(now - began_).count());
    if (!on_terminal_) {
      std::fputs((progress.activity + amounts + "\n").c_str(), stderr);
      return;
    }
    std::fputs(fmt::format("\r{}\x1b[K", fit(progress, amounts)).c_str(), stderr);
    std::fflush(stderr);  // The daemon buffers it by lines.
    line_open_ = true;
    if (ends) end_line();
  }

 private:
  std::string describe(const Progress& progress, double seconds) const {
    if (progress.total_bytes == 0) return "";
    std::string text =
        fmt::format(" {:3}% of {:.1f} MB", 100 * progress.done_bytes / progress.total_bytes,
                    progress.total_bytes / 1e6);
    const std::uint64_t moved_bytes = progress.done_bytes - first_.done_bytes;
    if (seconds < 1 || moved_bytes == 0) return text;
    text += fmt::format(", {:.1f} MB/s", moved_bytes / 1e6 / seconds);
    const auto left_s = static_cast<std::uint64_t>(
        seconds * (progress.total_bytes - progress.done_bytes) / moved_bytes);
    return left_s == 0 ? text : text + fmt::format(", {}:{:02} left", left_s / 60, left_s % 60);
  }

  // One line of the terminal: a wrapped one could not be redrawn.
  static std::string fit(const Progress& progress, const std::string& amounts) {
    constexpr std::size_t kBar = 16;
    winsize size{};
    const std::size_t columns =
        ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col - 1 : 79;
    std::string tail;
    if (progress.total_bytes != 0) {
      const std::string filled(kBar * progress.done_bytes / progress.total_bytes, '#');
      tail = fmt::format(" [{:<{}}]{}", filled, kBar, amounts).substr(0, columns);
    }
    return progress.activity.substr(0, columns - tail.size()) + tail;
  }

  void end_line() {
    if (line_open_) std::fputc('\n', stderr);
    line_open_ = false;
  }

  bool on_terminal_ = ::isatty(STDERR_FILENO) != 0;
  bool line_open_ = false;
  bool ended_ = false;
  Progress first_;
  Clock::time_point began_;
  Clock::time_point shown_;
};

}  // namespace

OnProgress progress_on_stderr() {
  return [display = std::make_shared<Display>()](const Progress& progress) {
    display->show(progress);
  };
}

void warn_on_stderr(const std::string& text) {
  // On a terminal it replaces an unfinished bar.
  fmt::print(stderr, "{}diemux: warning: {}\n", ::isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : "",
             text);
}

}  // namespace diemux::hub
