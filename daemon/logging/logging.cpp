#include "daemon/logging/logging.h"

#include <fcntl.h>
#include <poll.h>
#include <spdlog/cfg/env.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstdio>
#include <string_view>

#include "barswap/posix/fd.h"

namespace diemux::logging {
namespace {

// The owner has one thread and workers are paused, so no thread can write on another's behalf.
// Each write must fail rather than wait.
enum class Guard {
  kNone,      // A file, or a descriptor that does not block.
  kDontWait,  // A socket, such as the journal's.
  kPoll,      // Leaves a gap: another process can take the last room first.
};

Guard guard = Guard::kNone;
std::atomic<std::uint64_t>* dropped = nullptr;  // In memory that forked processes share.

Guard choose_guard() {
  struct stat status {};
  if (fstat(STDERR_FILENO, &status) != 0) return Guard::kNone;
  if (S_ISSOCK(status.st_mode)) return Guard::kDontWait;
  if (!S_ISFIFO(status.st_mode) && isatty(STDERR_FILENO) == 0) return Guard::kNone;
  // Setting O_NONBLOCK on the inherited descriptor would set it for the shell too. Opening fails if
  // the pipe or terminal is another user's.
  const posix::Fd own(open("/proc/self/fd/2", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  return own && dup2(own.get(), STDERR_FILENO) >= 0 ? Guard::kNone : Guard::kPoll;
}

ssize_t write_some(std::string_view text) {
  if (guard == Guard::kDontWait) return send(STDERR_FILENO, text.data(), text.size(), MSG_DONTWAIT);
  pollfd room{STDERR_FILENO, POLLOUT, 0};
  if (guard == Guard::kPoll && poll(&room, 1, 0) != 1) return 0;
  // A pipe takes this much whole, or not at all.
  return write(STDERR_FILENO, text.data(), std::min<std::size_t>(text.size(), PIPE_BUF));
}

// Always claims success, since fmt::print() throws otherwise.
ssize_t write_or_drop(void* /*cookie*/, const char* bytes, std::size_t size) {
  std::string_view rest(bytes, size);
  for (ssize_t count = 0; !rest.empty() && (count = write_some(rest)) > 0;) {
    rest.remove_prefix(count);
  }
  *dropped += std::ranges::count(rest, '\n');
  return static_cast<ssize_t>(size);
}

void replace_stderr() {
  void* page =
      mmap(nullptr, sizeof *dropped, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  FILE* stream = fopencookie(nullptr, "w", {.write = write_or_drop});
  if (page == MAP_FAILED || stream == nullptr) posix::throw_errno("cannot start the log");
  dropped = new (page) std::atomic<std::uint64_t>(0);
  guard = choose_guard();
  std::signal(SIGPIPE, SIG_IGN);
  setvbuf(stream, nullptr, _IOLBF, PIPE_BUF);
  stderr = stream;  // glibc's manual allows this.
}

// A message may quote a client or a file, which must not forge a line or command a terminal.
class EscapedMessage : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    const std::string_view text(message.payload.data(), message.payload.size());
    for (std::size_t i = 0; i < text.size(); ++i) {
      const auto byte = static_cast<unsigned char>(text[i]);
      // U+0080 to U+009F are controls too.
      const bool begins_control =
          byte == 0xC2 && i + 1 < text.size() && static_cast<unsigned char>(text[i + 1]) < 0xA0;
      if (byte < ' ' || byte == 0x7F || begins_control) {
        fmt::format_to(std::back_inserter(line), "\\x{:02x}",
                       begins_control ? static_cast<unsigned char>(text[++i]) : byte);
      } else {
        line.push_back(text[i]);
      }
    }
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<EscapedMessage>();
  }
};

}  // namespace

void start(WhenFull when_full) {
  // Asked first, since only the original stream can tell.
  const bool has_colours = spdlog::sinks::stderr_color_sink_st().should_color();
  if (when_full == WhenFull::kDrop) replace_stderr();
  spdlog::set_default_logger(spdlog::stderr_color_mt(
      "diemux", has_colours ? spdlog::color_mode::always : spdlog::color_mode::never));
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<EscapedMessage>('*').set_pattern("%H:%M:%S.%e %^%l%$ %*");
  spdlog::set_formatter(std::move(formatter));
  spdlog::cfg::load_env_levels();
}

std::uint64_t dropped_lines() {
  return dropped != nullptr ? dropped->load() : 0;
}

}  // namespace diemux::logging
