#pragma once

#include <sys/types.h>

#include <string>

#include "barswap/posix/fd.h"

namespace diemux::owner {

// A listening Unix socket of mode 0660, whose file goes when this object does.
class UnixListener {
 public:
  // Replaces a socket that nobody listens on. Throws if somebody does, or if `path` is any other
  // kind of file. An empty `group` is that of the user who started diemux, through sudo or not.
  UnixListener(std::string path, const std::string& group);
  UnixListener(const UnixListener&) = delete;
  UnixListener& operator=(const UnixListener&) = delete;
  ~UnixListener();

  int fd() const { return socket_.get(); }

 private:
  std::string path_;
  posix::Fd socket_;
  ino_t inode_ = 0;
};

// `address` is HOST:PORT, with an IPv6 host in brackets.
posix::Fd listen_on_tcp(const std::string& address);

}  // namespace diemux::owner
