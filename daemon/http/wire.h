#pragma once

// The few pieces of HTTP that need no parser.

#include <string>
#include <string_view>

#include "daemon/http/message.h"

namespace diemux::http {

// A request's target without its query, percent-decoded.
std::string path_of(std::string_view target);

Peer peer_of(int socket);

// HOST:PORT, of a TCP socket's own end.
std::string address_of(int socket);

}  // namespace diemux::http
