#pragma once

// Turns the calling process into the owner, and runs a command's work as the server.

#include <functional>
#include <string>
#include <vector>

#include "daemon/launch/options.h"
#include "daemon/launch/session.h"

namespace diemux::launch {

// What the server may have that it could not get by itself once it is not root.
struct Grants {
  std::vector<std::string> models;         // As given to --model or --draft.
  std::vector<std::string> model_folders;  // Any .gguf file in or below these.
  std::string socket_path;                 // A Unix listener, of mode 0660.
  std::string socket_group;                // Default: the group of the user who started diemux.
  std::string listen;                      // A TCP listener, at HOST:PORT.
  bool restart = false;                    // A successor, with its workers, if a signal kills it.
  bool cache = false;  // The cache, if it can be opened, though no model needs it.
};

// The model and any draft, for Grants::models.
std::vector<std::string> sources_of(const ModelOptions& options);

// Call it with no other thread running. `server` runs in an unprivileged child, which keeps the
// caller's memory and descriptors, and ends with _exit. If it throws, the message is printed and
// its exit code is 1, or 2 for an OptionError.
//
// SIGTERM, SIGINT and SIGHUP reach the server as SIGTERM, which kills it unless it has a handler;
// it then has 15 seconds to return. Returns its exit code once every worker has been retired.
int run_server(const RigOptions& options, const Grants& grants,
               const std::function<int(Session&)>& server);

}  // namespace diemux::launch
