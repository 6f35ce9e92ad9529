#include "daemon/owner/listener.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "daemon/owner/account.h"

namespace diemux::owner {
namespace {

template <typename T>
std::optional<T> parse_number(std::string_view text) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

gid_t socket_group(const std::string& name) {
  if (!name.empty()) return group_named(name);
  const char* sudo_gid = geteuid() == 0 ? std::getenv("SUDO_GID") : nullptr;
  return parse_number<gid_t>(sudo_gid != nullptr ? sudo_gid : "").value_or(getegid());
}

posix::Fd unix_socket() {
  posix::Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd) posix::throw_errno("cannot make a socket");
  return fd;
}

void remove_if_stale(const std::string& path, const sockaddr_un& address) {
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) return;
  if (!S_ISSOCK(status.st_mode)) {
    throw std::runtime_error(
        fmt::format("{} exists and is not a socket; move it, or choose another --socket", path));
  }
  const auto* name = reinterpret_cast<const sockaddr*>(&address);
  if (connect(unix_socket().get(), name, sizeof address) == 0 || errno == EAGAIN) {
    throw std::runtime_error(fmt::format(
        "another daemon is already listening on {}; stop it, or choose another --socket", path));
  }
  if (errno != ECONNREFUSED || unlink(path.c_str()) != 0) {
    posix::throw_errno(fmt::format("cannot replace the socket {}", path));
  }
}

}  // namespace

UnixListener::UnixListener(std::string path, const std::string& group)
    : path_(std::move(path)), socket_(unix_socket()) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path_.size() >= sizeof address.sun_path) {
    throw std::runtime_error(fmt::format("the socket path {} is longer than the {} bytes allowed",
                                         path_, sizeof address.sun_path - 1));
  }
  path_.copy(address.sun_path, path_.size());
  const gid_t gid = socket_group(group);
  std::error_code reported_by_bind;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), reported_by_bind);
  remove_if_stale(path_, address);

  const mode_t old_mask = umask(0117);
  const int bound = bind(fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
  umask(old_mask);
  if (bound != 0) posix::throw_errno(fmt::format("cannot make the socket {}", path_));
  struct stat status {};
  if (listen(fd(), SOMAXCONN) != 0 || lchown(path_.c_str(), static_cast<uid_t>(-1), gid) != 0 ||
      lstat(path_.c_str(), &status) != 0) {
    const int cause = errno;
    unlink(path_.c_str());
    errno = cause;
    posix::throw_errno(fmt::format("cannot give the socket {} to group {}", path_, gid));
  }
  inode_ = status.st_ino;
}

UnixListener::~UnixListener() {
  // Someone may have removed the file and started another daemon in its place.
  struct stat status {};
  if (lstat(path_.c_str(), &status) == 0 && status.st_ino == inode_) unlink(path_.c_str());
}

posix::Fd listen_on_tcp(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  const std::string port = colon == std::string::npos ? "" : address.substr(colon + 1);
  if (host.empty() || !parse_number<std::uint16_t>(port)) {
    throw std::runtime_error(
        fmt::format("cannot listen on '{}': write HOST:PORT, as in 127.0.0.1:8080", address));
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found); error != 0) {
    throw std::runtime_error(fmt::format("cannot listen on {}: {}", address, gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(found, freeaddrinfo);
  posix::Fd fd(socket(list->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  if (!fd || setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(fd.get(), list->ai_addr, list->ai_addrlen) != 0 || listen(fd.get(), SOMAXCONN) != 0) {
    posix::throw_errno(fmt::format("cannot listen on {}", address));
  }
  return fd;
}

}  // namespace diemux::owner
