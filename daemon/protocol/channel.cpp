#include "daemon/protocol/channel.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cassert>
#include <cstring>

#include "daemon/protocol/records.h"

namespace diemux::protocol {
namespace {

constexpr std::size_t kMaxDescriptors = kFirstDoorbell + kMaxDies;

struct alignas(cmsghdr) Attachments {
  char bytes[CMSG_SPACE(kMaxDescriptors * sizeof(int))];
};

}  // namespace

std::pair<Channel, Channel> Channel::pair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    posix::throw_errno("cannot make a socket pair");
  }
  return {Channel(posix::Fd(ends[0])), Channel(posix::Fd(ends[1]))};
}

bool Channel::send_bytes(std::span<const std::byte> bytes, std::span<const int> descriptors,
                         bool wait) {
  assert(descriptors.size() <= kMaxDescriptors);
  iovec content{const_cast<std::byte*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &content, .msg_iovlen = 1};
  Attachments attachments{};
  if (!descriptors.empty()) {
    message.msg_control = &attachments;
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  const int flags = MSG_NOSIGNAL | (wait ? 0 : MSG_DONTWAIT);
  return TEMP_FAILURE_RETRY(sendmsg(fd(), &message, flags)) == std::ssize(bytes);
}

bool Channel::receive_bytes(std::span<std::byte> bytes, std::vector<posix::Fd>* descriptors) {
  iovec content{bytes.data(), bytes.size()};
  msghdr message{.msg_iov = &content, .msg_iovlen = 1};
  Attachments attachments{};
  if (descriptors != nullptr) {
    message.msg_control = &attachments;
    message.msg_controllen = sizeof attachments;
  }
  const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(fd(), &message, MSG_CMSG_CLOEXEC));
  const cmsghdr* header = size > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; at < header->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(header) + at, sizeof descriptor);
      descriptors->emplace_back(descriptor);
    }
  }
  return size == std::ssize(bytes) && (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) == 0;
}

Bell::Bell() : fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!fd_) posix::throw_errno("cannot make an eventfd");
}

// Both fail only when there is nothing to do: the count is already full, or already zero.
void Bell::ring() const {
  eventfd_write(fd(), 1);
}

void Bell::answer() const {
  eventfd_t rings = 0;
  eventfd_read(fd(), &rings);
}

bool poll_until(std::span<pollfd> descriptors, Time deadline) {
  while (true) {
    const std::int64_t ns = std::max(deadline - Clock::now(), Duration(0)).count();
    const timespec timeout{ns / 1'000'000'000, ns % 1'000'000'000};
    const int ready = ppoll(descriptors.data(), descriptors.size(),
                            deadline == kNever ? nullptr : &timeout, nullptr);
    if (ready >= 0) return ready > 0;
    if (errno != EINTR) posix::throw_errno("poll");
  }
}

bool wait_readable(int fd, Time deadline) {
  pollfd descriptor{fd, POLLIN, 0};
  return poll_until({&descriptor, 1}, deadline);
}

}  // namespace diemux::protocol
