#pragma once

#include <string>

#include "daemon/cli/command.h"
#include "daemon/config/config.h"

namespace diemux::cli {

// --socket, for the commands that talk to a running daemon.
inline Option socket_option(std::string& socket) {
  socket = config::default_client_socket();
  return {"--socket", &socket, "The daemon's socket (default: " + socket + ")"};
}

}  // namespace diemux::cli
