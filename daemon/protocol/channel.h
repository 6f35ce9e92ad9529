#pragma once

#include <poll.h>

#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "barswap/posix/fd.h"
#include "daemon/protocol/clock.h"

namespace diemux::protocol {

// One end of a SOCK_SEQPACKET pair that carries the records of records.h.
class Channel {
 public:
  Channel() = default;
  explicit Channel(posix::Fd socket) : socket_(std::move(socket)) {}
  static std::pair<Channel, Channel> pair();

  int fd() const { return socket_.get(); }
  explicit operator bool() const { return static_cast<bool>(socket_); }

  // Waits for room. False if the peer has gone.
  template <typename Record>
  bool send(const Record& record) {
    return send_bytes(std::as_bytes(std::span(&record, 1)), {}, true);
  }
  // Never waits, so that a peer that stops reading cannot hold up the owner.
  template <typename Record>
  bool offer(const Record& record, std::span<const int> descriptors = {}) {
    return send_bytes(std::as_bytes(std::span(&record, 1)), descriptors, false);
  }

  // Waits for a record. Nothing if the peer has gone, or sent one of the wrong size or out of
  // range. Descriptors that were not asked for are dropped by the kernel.
  template <typename Record>
  std::optional<Record> receive(std::vector<posix::Fd>* descriptors = nullptr) {
    Record record;
    if (!receive_bytes(std::as_writable_bytes(std::span(&record, 1)), descriptors)) return {};
    return in_range(record) ? std::optional(record) : std::nullopt;
  }

 private:
  bool send_bytes(std::span<const std::byte> bytes, std::span<const int> descriptors, bool wait);
  bool receive_bytes(std::span<std::byte> bytes, std::vector<posix::Fd>* descriptors);

  posix::Fd socket_;
};

// An eventfd: rings add up until someone answers.
class Bell {
 public:
  Bell();
  explicit Bell(posix::Fd fd) : fd_(std::move(fd)) {}

  int fd() const { return fd_.get(); }
  void ring() const;
  // Forgets the rings so far, without waiting.
  void answer() const;

 private:
  posix::Fd fd_;
};

// False at the deadline. Sets each `revents`.
bool poll_until(std::span<pollfd> descriptors, Time deadline);
bool wait_readable(int fd, Time deadline);

}  // namespace diemux::protocol
