#pragma once

// The few pieces of HTTP that need no parser.

#include <optional>
#include <string>
#include <string_view>

#include "daemon/http/message.h"

namespace diemux::http {

// A request's target without its query, percent-decoded. A whole URL loses its scheme and host.
std::string path_of(std::string_view target);

// A header that is repeated has its values joined with commas.
void add_header(Request& request, std::string_view name, std::string_view value);

struct Objection {
  unsigned status;
  std::string message;
};

// Against a request whose host is in doubt, or whose body cannot be delimited or decoded.
std::optional<Objection> object_to_head(const Request& request, bool is_http_1_0);

// The value of a Date header.
std::string current_date();

Peer peer_of(int socket);

// HOST:PORT, of a TCP socket's own end.
std::string address_of(int socket);

}  // namespace diemux::http
